"""Uploads over Xet, which sends only the chunks that the Hub lacks."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from hubpub.runtime import parallel
from hubpub.runtime.progress import Advance
from hubpub.targets.backoff import Backoff
from hubpub.targets.hub import failures
from hubpub.targets.hub.client import HubClient
from hubpub.targets.hub.client_internals import Addition, can_stream_to_xet, is_switched_on, xet_session
from hubpub.targets.hub.upload_threads import in_threads

WRITE_BYTES = 2**20
# Files are registered with the Hub a batch at a time, so a failure costs one batch.
BATCH_BYTES = 128 * 2**20
BLOCKS_IN_FLIGHT = 4
RETRIES = 2
# A batch may outlast this many tokens, which is a day of hourly ones.
MAX_RENEWALS = 24
# Xet's timeout must cover sending a whole 64 MB block, even on a slow connection.
TIMEOUT_FACTOR = 15
_REFUSAL = re.compile(r"\b(401|402|403|507) (Unauthorized|Payment|Forbidden|Insufficient)")


def is_in_use() -> bool:
    return not is_switched_on("HF_HUB_DISABLE_XET") and can_stream_to_xet()


class XetUpload:
    def __init__(self, client: HubClient, branch: str, *, create_pr: bool) -> None:
        self._client = client
        self._token_url = f"{client.api_url}/xet-write-token/{quote(branch, safe='')}{'?create_pr=1' * create_pr}"
        self._unbounded = is_switched_on("HF_XET_HIGH_PERFORMANCE")
        # Each file being uploaded takes about 150 MB of memory.
        self._streams = parallel.allowed_cores() if self._unbounded else 1

    def send(self, additions: Iterable[Addition], advance: Advance) -> None:
        for batch in self._batches(additions):
            self._send_batch(batch, advance)

    def _send_batch(self, batch: list[Addition], advance: Advance) -> None:
        client, backoff, renewals = self._client, Backoff(), 0
        while True:
            access, token = self._access(), client.token.value
            try:
                return self._transfer(batch, access, advance)
            except (OSError, RuntimeError) as error:
                # Xet renews its own access with the Hub token that it began with, and fails once that has expired.
                if renewals < MAX_RENEWALS and client.renew_token(token):
                    renewals += 1
                    backoff.restart_clock()
                elif refused := _REFUSAL.search(str(error)):
                    raise client.failure(failures.refusal(int(refused[1]), str(error))) from error
                cause = f"the Xet upload failed: {failures.quoted(error)}; HF_HUB_DISABLE_XET=1 avoids Xet"
            client.pause(backoff, cause)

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

    def _transfer(self, batch: list[Addition], access: dict[str, Any], advance: Advance) -> None:
        def upload(addition: Addition, advance: Advance) -> None:
            stream = commit.start_upload_stream(name=addition.path_in_repo, sha256=addition.source.blob.sha256)
            with addition.source.open(advance) as file:
                while chunk := file.read(WRITE_BYTES):
                    stream.write(chunk)
            stream.finish()

        with xet_session(self._settings()).new_upload_commit(**access) as commit:
            in_threads(upload, batch, self._streams, advance)

    def _settings(self) -> dict[str, object]:
        settings: dict[str, object] = {
            "client.retry_max_attempts": RETRIES,
            "client.read_timeout": timedelta(seconds=self._client.timeout * TIMEOUT_FACTOR),
        }
        if not self._unbounded:
            settings["client.ac_max_upload_concurrency"] = BLOCKS_IN_FLIGHT
        if is_switched_on("HF_HUB_DISABLE_TELEMETRY"):
            settings["telemetry.enabled"] = False
        return settings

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
