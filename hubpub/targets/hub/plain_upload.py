"""Upload through the client's documented calls alone. Each large file is hashed again, and sent by itself."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import BinaryIO, cast

from huggingface_hub import CommitOperationAdd
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import disable_progress_bars

from hubpub import wording
from hubpub.errors import HubpubError
from hubpub.runtime import progress
from hubpub.targets.blob_reading import CheckedBlob
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient


def send(
    client: HubClient, sources: Mapping[str, CheckedBlob], large: AbstractSet[str], branch: str, *, create_pr: bool
) -> list[CommitOperationAdd]:
    """Upload the large files, and return the operations for all."""
    operations = [_inline(path, source) for path, source in sources.items() if path not in large]
    if not large:
        return operations
    total = sum(sources[path].blob.size for path in large)
    with (
        disable_progress_bars(),
        progress.task(f"Uploading {wording.count(len(large), 'large file')}", total) as advance,
    ):
        for path in sorted(large):
            operations.append(_uploaded(client, path, sources[path], branch, create_pr))
            advance(sources[path].blob.size)
    return operations


def _inline(path: str, source: CheckedBlob) -> CommitOperationAdd:
    with source.open() as file:
        return CommitOperationAdd(path, file.read())


def _uploaded(client: HubClient, path: str, source: CheckedBlob, branch: str, create_pr: bool) -> CommitOperationAdd:
    # With one file the client stays in this thread, where our timeouts and retries apply.
    with source.open() as file, client.calling(file) as api:
        operation = CommitOperationAdd(path, cast(BinaryIO, file))
        try:
            api.preupload_lfs_files(
                client.repo_id, [operation], repo_type=client.repo_type, revision=branch, create_pr=create_pr
            )
        except HfHubHTTPError:
            raise
        except (OSError, RuntimeError, ValueError) as error:
            # The client wraps whatever stops an LFS upload.
            if isinstance(error.__cause__, HubpubError | HfHubHTTPError):
                raise error.__cause__ from None
            cause = failures.quoted(error.__cause__ or error)
            raise client.failure(f"the upload of {path} failed ({cause}). Run the command again.") from error
    return operation
