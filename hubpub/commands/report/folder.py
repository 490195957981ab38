"""Write a report into a folder that may also hold the user's own files."""

from collections.abc import Mapping
from pathlib import Path

from hubpub.commands.report.record import RECORD, checksum, read_record
from hubpub.errors import InputError, TargetError
from hubpub.wording import some


def write_report(files: Mapping[str, bytes], out: Path, *, dry_run: bool) -> None:
    """Only files that an earlier report wrote, and that nobody has edited, are overwritten or deleted."""
    try:
        if out.exists() and not out.is_dir():
            raise InputError(f"--out {out}: it is a file. Give a folder.")
        ours = _unedited(out)
        taken = [name for name, content in files.items() if name not in ours and _holds_other(out / name, content)]
        if taken:
            raise InputError(
                f"--out {out} has {some(taken)}, which no report wrote or someone has edited since. "
                "Nothing was written. Move such files, or give another folder."
            )
        if not dry_run:
            _replace(files, ours - files.keys(), out)
    except OSError as error:
        raise TargetError(f"--out {out}: cannot be written ({error.strerror}). Give another folder.") from error


def _unedited(out: Path) -> set[str]:
    path = out / RECORD
    record = read_record(path.read_bytes(), str(path)) if path.is_file() else None
    if not record or not record.is_unedited:
        return set()
    listed = (file for file in out.iterdir() if file.name in record.files and file.is_file())
    return {RECORD, *(file.name for file in listed if checksum(file.read_bytes()) == record.files[file.name])}


def _holds_other(path: Path, content: bytes) -> bool:
    return (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == content)


def _replace(files: Mapping[str, bytes], outdated: set[str], out: Path) -> None:
    """All are written before any is moved into place, so that a full disk leaves the earlier report whole."""
    out.mkdir(parents=True, exist_ok=True)
    # A link into the paper's folder stays one.
    paths = {name: (out / name).resolve() for name in files}
    drafts = {name: path.with_name(f".{path.name}.hubpub") for name, path in paths.items()}
    try:
        for name, draft in drafts.items():
            draft.write_bytes(files[name])
        for name in outdated:
            (out / name).unlink()
        for name, draft in drafts.items():
            draft.replace(paths[name])
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
