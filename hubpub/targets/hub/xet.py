"""Uploads over Xet, which sends only the chunks that the Hub lacks."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

from huggingface_hub import constants

from hubpub.runtime import parallel
from hubpub.runtime.progress import Advance
from hubpub.targets.backoff import Backoff
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.client_internals import Addition
from hubpub.targets.hub.upload_threads import in_threads

WRITE_BYTES = 2**20
# Files are registered with the Hub a batch at a time, so a failure costs one batch.
BATCH_BYTES = 128 * 2**20
BLOCKS_IN_FLIGHT = 4
RETRIES = 2
# Xet's timeout must cover sending a whole 64 MB block, even on a slow connection.
TIMEOUT_FACTOR = 15
_REFUSAL = re.compile(r"\b(401|402|403|507) (Unauthorized|Payment|Forbidden|Insufficient)")


def is_in_use() -> bool:
    return not constants.HF_HUB_DISABLE_XET and find_spec("hf_xet") is not None


class XetUpload:
    def __init__(self, client: HubClient, branch: str, *, create_pr: bool) -> None:
        self._client = client
        self._token_url = f"{client.api_url}/xet-write-token/{quote(branch, safe='')}{'?create_pr=1' * create_pr}"
        # Each file being uploaded takes about 150 MB of memory.
        self._streams = parallel.allowed_cores() if constants.HF_XET_HIGH_PERFORMANCE else 1

    def send(self, additions: Iterable[Addition], advance: Advance) -> None:
        for batch in self._batches(additions):
            backoff = Backoff()
            while cause := self._failure_of(batch, advance):
                self._client.pause(backoff, cause)

    def _batches(self, additions: Iterable[Addition]) -> Iterator[list[Addition]]:
        batch, size = [], 0
        for addition in additions:
            batch.append(addition)
            size += addition.source.blob.size
            if size >= BATCH_BYTES and len(batch) >= self._streams:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _failure_of(self, batch: list[Addition], advance: Advance) -> str | None:
        def upload(addition: Addition, advance: Advance) -> None:
            stream = commit.start_upload_stream(name=addition.path_in_repo, sha256=addition.source.blob.sha256)
            with addition.source.open(advance) as file:
                while chunk := file.read(WRITE_BYTES):
                    stream.write(chunk)
            stream.finish()

        access = self._access()
        try:
            with self._session().new_upload_commit(**access) as commit:
                in_threads(upload, batch, self._streams, advance)
        except (OSError, RuntimeError) as error:
            if refused := _REFUSAL.search(str(error)):
                raise self._client.failure(failures.refusal(int(refused[1]), str(error))) from error
            return f"the Xet upload failed: {failures.quoted(error)}; HF_HUB_DISABLE_XET=1 avoids Xet"
        return None

    def _session(self) -> Any:
        """A Xet session of our own.

        `huggingface_hub`'s shared session takes no settings and only draws progress bars.
        """
        import hf_xet

        config = hf_xet.XetConfig().with_config("client.retry_max_attempts", RETRIES)
        config = config.with_config("client.read_timeout", timedelta(seconds=self._client.timeout * TIMEOUT_FACTOR))
        if not constants.HF_XET_HIGH_PERFORMANCE:
            config = config.with_config("client.ac_max_upload_concurrency", BLOCKS_IN_FLIGHT)
        if constants.HF_HUB_DISABLE_TELEMETRY:
            config = config.with_config("telemetry.enabled", False)
        return hf_xet.XetSession(config=config)

    def _access(self) -> dict[str, Any]:
        """Xet's credentials.

        We fetch the first token ourselves, so that refusals and rate limits are handled as usual.
        """
        with self._client.calling():
            granted = self._client.request("GET", self._token_url).json()
        return {
            "endpoint": granted["casUrl"],
            "token": granted["accessToken"],
            "token_expiry_unix_secs": int(granted["exp"]),
            "token_refresh_url": self._token_url,
            "token_refresh_headers": self._client.headers,
        }
