"""`explore`: serve a dataset's curves and rollouts to a browser, or write them as a static site."""

import threading
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from hubpub.commands.existing_repos import check_one_given, no_such
from hubpub.dataset.dataset import Dataset
from hubpub.errors import InputError
from hubpub.explorer.export import build_site
from hubpub.explorer.live import LiveDocuments
from hubpub.explorer.server import PageServer
from hubpub.explorer.site_plan import site_plan
from hubpub.flags import SITE_MEGABYTES
from hubpub.naming import name_from_folder
from hubpub.runtime import progress
from hubpub.runtime.options import PathArg, checked
from hubpub.runtime.scratch import scratch_space
from hubpub.targets import open_target
from hubpub.targets.publish import publish

# By address: the thread that serves it, and what stops that. A result holds only what `--json` prints.
_serving: dict[str, tuple[threading.Thread, ExitStack]] = {}


@dataclass(frozen=True, kw_only=True)
class Explorer:
    target: str
    # The page's address, or the exported folder.
    url: str
    # The rest is of an export.
    files: tuple[str, ...] = ()
    bytes: int = 0
    notes: tuple[str, ...] = ()

    def wait(self) -> None:
        """Block while the page is served."""
        if found := _serving.get(self.url):
            found[0].join()

    def close(self) -> None:
        """Stop serving, and free the temporary space."""
        if found := _serving.pop(self.url, None):
            found[1].close()


@checked
def explore(
    folder: PathArg | None = None,
    *,
    repo_id: str | None = None,
    revision: str | None = None,
    problem: str | Iterable[str] = (),
    port: int | None = None,
    export: PathArg | None = None,
    size: int | None = None,
) -> Explorer:
    """Serve the page from a thread until `close()` or the program's end, or write it to `export`.

    Raises `InputError` for a wrong option, nothing to show, or an `export` folder with other files in it, and
    `TargetError` if reading or writing fails.
    """
    check_one_given(folder, repo_id, "explore")
    if (size if export is None else port) is not None:
        raise InputError("--size needs --export." if export is None else "--export serves nothing. Leave out --port.")
    if folder and export and Path(export).resolve().is_relative_to(Path(folder).resolve()):
        raise InputError(f"--export {export} is inside the dataset. Give a folder beside it.")
    name = repo_id or name_from_folder(Path(str(folder)))
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_space())
        target = open_target("dataset", scratch, repo_id=repo_id, folder=folder, revision=revision)
        out = open_target("dataset", scratch, repo_id=None, folder=export) if export else None
        if out:
            out.check_writable()
            with out.snapshot() as earlier:
                site_plan(earlier, out.name, {}, "")
        with target.snapshot() as snapshot:
            if not snapshot.exists:
                raise no_such(target, "dataset")
            if not out:
                documents = LiveDocuments(target, snapshot, name, tuple(problem), scratch)
                return Explorer(target=target.name, url=_serve(documents, port or 0, stack))
            with progress.task(f"Reading {target.name}"):
                megabytes = SITE_MEGABYTES if size is None else size
                site = build_site(Dataset.open(snapshot), name, scratch, megabytes, tuple(problem))
        publish(out, lambda earlier: site_plan(earlier, out.name, site.files, "Export the explorer"))
    written = sum(blob.size for blob in site.files.values())
    return Explorer(target=target.name, url=out.url, files=tuple(site.files), bytes=written, notes=tuple(site.notes))


def _serve(documents: LiveDocuments, port: int, stack: ExitStack) -> str:
    server = stack.enter_context(PageServer(documents.read, port))
    thread = threading.Thread(target=server.serve_forever, args=(0.1,), name="hubpub explorer", daemon=True)
    thread.start()
    stack.callback(server.shutdown)
    _serving[server.url] = thread, stack.pop_all()
    return server.url
