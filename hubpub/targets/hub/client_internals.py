"""Every undocumented name of `huggingface_hub` and `hf_xet` that hubpub uses, each with a way to do without it."""

import dataclasses
import inspect
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from typing import Any, BinaryIO, cast

from huggingface_hub import CommitOperationAdd
from huggingface_hub.errors import HfHubHTTPError

from hubpub.targets.blob_reading import CheckedBlob
from hubpub.version import __version__

# The arguments that we pass to each function of `huggingface_hub.lfs`.
_LFS_CALLS = {
    "UploadInfo": ("size", "sample", "sha256"),
    "post_lfs_batch_info": ("upload_infos", "token", "repo_type", "repo_id", "revision", "endpoint", "headers"),
    "lfs_upload": ("operation", "lfs_batch_action", "headers", "endpoint"),
}
_OPERATION_FIELDS = {"upload_info", "_upload_mode", "_is_uploaded"}
_XET_CALLS = ("XetConfig.with_config", "XetSession.new_upload_commit", "XetUploadCommit.start_upload_stream")


def _find(module: str, dotted_name: str) -> Any:
    try:
        found = import_module(module)
        for name in dotted_name.split("."):
            found = getattr(found, name)
    except (ImportError, AttributeError):
        return None
    return found


def _accepts(function: Any, arguments: Iterable[str]) -> bool:
    try:
        inspect.signature(function).bind(**dict.fromkeys(arguments))
    except (TypeError, ValueError):
        return False
    return True


# The client's HTTP library: httpx in 1.x and httpx2 in 2.x. The client's errors derive from that library's.
httpx: Any = _find("huggingface_hub.utils", "httpx") or import_module(
    next(base for base in HfHubHTTPError.__mro__ if base.__name__ == "HTTPError").__module__.partition(".")[0]
)


def is_switched_on(variable: str) -> bool:
    """One of the client's environment variables, as the client read it."""
    value = _find("huggingface_hub.constants", variable)
    return os.environ.get(variable, "").upper() in ("1", "ON", "YES", "TRUE") if value is None else bool(value)


def anonymous_headers() -> dict[str, str]:
    build = _find("huggingface_hub.utils", "build_hf_headers")
    if _accepts(build, ("token", "library_name", "library_version")):
        return build(token=False, library_name="hubpub", library_version=__version__)
    return {"user-agent": f"hubpub/{__version__}"}


def can_upload_directly() -> bool:
    """Whether `Addition` and the LFS functions below fit the installed client."""
    fields = {field.name for field in dataclasses.fields(CommitOperationAdd)}
    return fields >= _OPERATION_FIELDS and all(
        _accepts(_find("huggingface_hub.lfs", name), arguments) for name, arguments in _LFS_CALLS.items()
    )


class Addition(CommitOperationAdd):
    """A commit operation that reuses the known hash, reads through its `CheckedBlob`, and draws no progress bar.

    `create_commit` sends it inline or, if it `is_large`, takes it as uploaded.
    """

    def __init__(self, path: str, source: CheckedBlob, *, is_large: bool) -> None:
        super().__init__(path, b"")
        self.source, self.is_large = source, is_large
        # While set, `huggingface_hub` reads from this file, so that `HubClient` can read it again for a retry.
        self.reader: io.BufferedIOBase | None = None
        # The sample serves only to choose the upload mode, which is already known.
        self.upload_info = _lfs(
            "UploadInfo", size=source.blob.size, sample=b"", sha256=bytes.fromhex(source.blob.sha256)
        )
        self._upload_mode = "lfs" if is_large else "regular"
        self._is_uploaded = True

    @contextmanager
    def as_file(self, with_tqdm: bool = False) -> Iterator[BinaryIO]:
        with nullcontext(self.reader) if self.reader else self.source.open() as file:
            yield cast(BinaryIO, file)


def lfs_batch(
    additions: Iterable[Addition],
    repo_type: str,
    repo_id: str,
    revision: str | None,
    endpoint: str,
    headers: Mapping[str, str],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The Hub's instructions for each file, and its errors."""
    actions, errors, *_ = _lfs(
        "post_lfs_batch_info",
        upload_infos=[addition.upload_info for addition in additions],
        token=None,
        repo_type=repo_type,
        repo_id=repo_id,
        revision=revision,
        endpoint=endpoint,
        headers=headers,
    )
    return actions, errors


def lfs_upload(addition: Addition, action: dict[str, Any], endpoint: str, headers: Mapping[str, str]) -> None:
    _lfs("lfs_upload", operation=addition, lfs_batch_action=action, headers=headers, endpoint=endpoint)


def _lfs(name: str, **arguments: Any) -> Any:
    return _find("huggingface_hub.lfs", name)(**arguments)


def can_stream_to_xet() -> bool:
    return all(_find("hf_xet", name) for name in _XET_CALLS)


def xet_session(settings: Mapping[str, object]) -> Any:
    """A Xet session of our own, since the client's shared one takes no settings. An unknown setting is left out."""
    import hf_xet

    config = hf_xet.XetConfig()
    for name, value in settings.items():
        with suppress(ValueError, TypeError):
            config = config.with_config(name, value)
    return hf_xet.XetSession(config=config)
