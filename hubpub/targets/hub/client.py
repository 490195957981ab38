"""The Hub client, with one policy for timeouts, retries and errors.

`huggingface_hub` sets no timeouts, retries only some calls, and logs its retries. All its requests pass through the
`send` of one shared session, so the policy is applied there, but only inside `HubClient.calling()`: other users of the
library in this process see no change.
"""

import io
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from functools import partial
from typing import Any

import httpx2
from huggingface_hub import HfApi, constants, get_session, get_token
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled, OIDCError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, parse_ratelimit_headers

from hubpub.errors import TargetError
from hubpub.runtime import progress
from hubpub.targets.backoff import Backoff, seconds_setting
from hubpub.targets.base import OutcomeUnknown, RepoType
from hubpub.targets.hub import failures
from hubpub.version import __version__

TIMEOUT_SECONDS = 20.0
# The Hub allows itself a minute for a commit, and storage may take as long to accept an upload.
SLOW_REQUEST_FACTOR = 3
CONNECT_SECONDS = 5.0
# An endpoint that has never answered is more likely wrong than busy.
FIRST_CONTACT_SECONDS = 3.0
_NOT_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError)

Send = Callable[..., httpx2.Response]
_policy: ContextVar[Send | None] = ContextVar("policy", default=None)


class HubClient:
    def __init__(self, repo_id: str, repo_type: RepoType) -> None:
        self.repo_id, self.repo_type = repo_id, repo_type
        self.endpoint = (os.environ.get("HF_ENDPOINT") or constants.ENDPOINT).rstrip("/")
        self.timeout = seconds_setting("HUBPUB_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
        self.token: str | None = None
        self.public_endpoint = self._without_password(self.endpoint)
        self.token = self._read_token()
        self.api = HfApi(self.endpoint, self.token or False, library_name="hubpub", library_version=__version__)
        self.headers = build_hf_headers(token=self.token or False, library_name="hubpub", library_version=__version__)
        self.api_url = f"{self.endpoint}/api/{repo_type}s/{repo_id}"
        self._has_answered = False

    @contextmanager
    def calling(self, upload: io.BufferedIOBase | None = None) -> Iterator[HfApi]:
        """Apply the policy in this thread. `upload` is the file that requests read their bodies from."""
        outer = _policy.set(partial(self._send, upload))
        try:
            _route_through_policy(get_session())
            yield self.api
        except HfHubHTTPError as error:
            raise self.failure(failures.refusal(error.response.status_code, error.server_message or "")) from error
        except OfflineModeIsEnabled as error:
            raise self.failure("HF_HUB_OFFLINE is set. Unset it to reach the Hub.") from error
        except json.JSONDecodeError as error:
            raise self.failure(f"{self.public_endpoint} does not answer like a Hub. Check HF_ENDPOINT.") from error
        finally:
            _policy.reset(outer)

    def request(self, method: str, url: str, **options: Any) -> httpx2.Response:
        """Send a request that `HfApi` has no suitable method for. Call this inside `calling`."""
        response = get_session().request(method, url, headers=self.headers, **options)
        hf_raise_for_status(response)
        return response

    def failure(self, text: str) -> TargetError:
        return TargetError(f"{self.repo_id}: {self.masked(text)}")

    def masked(self, text: str) -> str:
        return text.replace(self.token, "***") if self.token else text

    def pause(self, backoff: Backoff, cause: str, told: float | None = None) -> None:
        """Wait to try again, or fail if the time for that is up."""
        if not backoff.pause(self.masked(f"{self.repo_id}: {cause}; trying again"), told=told):
            when = f"in {told:.0f} s, as the Hub asks" if told else "later"
            raise self.failure(f"gave up on {self.public_endpoint} ({cause}). Run the command again {when}.")

    def _send(
        self, upload: io.BufferedIOBase | None, send: Send, request: httpx2.Request, **options: Any
    ) -> httpx2.Response:
        is_commit = request.headers.get("Content-Type") == "application/x-ndjson"
        seconds = self.timeout * (SLOW_REQUEST_FACTOR if is_commit or upload else 1)
        request.extensions["timeout"] = httpx2.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)).as_dict()
        backoff, position = Backoff(), upload.tell() if upload else 0
        while True:
            try:
                response = send(request, **options)
            except httpx2.RequestError as error:
                self._after_no_answer(error, backoff, is_commit)
            else:
                self._has_answered = True
                if warning := response.headers.pop("X-HF-Warning", None):
                    progress.status(self.masked(f"The Hub says: {failures.quoted(warning)}"))
                if not _is_transient(response):
                    return response
                response.close()
                self._after_bad_answer(response, backoff, is_commit)
            if upload:
                upload.seek(position)

    def _after_no_answer(self, error: httpx2.RequestError, backoff: Backoff, is_commit: bool) -> None:
        cause, was_sent = self.masked(failures.no_answer(error)), not isinstance(error, _NOT_SENT)
        if is_commit and was_sent:
            raise OutcomeUnknown(cause) from error
        if was_sent or self._has_answered:
            self.pause(backoff, cause)
        elif not backoff.pause(f"{self.repo_id}: {cause}; trying again", within=FIRST_CONTACT_SECONDS):
            raise self.failure(
                f"cannot reach {self.public_endpoint} ({cause}). Check the network, the proxy and HF_ENDPOINT."
            ) from error

    def _after_bad_answer(self, response: httpx2.Response, backoff: Backoff, is_commit: bool) -> None:
        limited, told = response.status_code == 429, _told_to_wait(response)
        cause = "rate limited, HTTP 429" if limited else f"HTTP {response.status_code}"
        if is_commit and not limited:
            # A gateway may fail after the Hub has made the commit.
            raise OutcomeUnknown(cause, told)
        self.pause(backoff, cause, told)

    def _read_token(self) -> str | None:
        try:
            token = get_token()
        except (OSError, UnicodeError) as error:
            raise self.failure(f"cannot read the saved token ({type(error).__name__}). {failures.LOG_IN}.") from error
        except (OIDCError, httpx2.HTTPError) as error:
            raise self.failure(f"cannot get a token ({failures.quoted(error)}). {failures.LOG_IN}.") from error
        if token and not (token.isascii() and token.isprintable()):
            raise self.failure(f"the token has characters that no token has. {failures.LOG_IN} again.")
        return token

    def _without_password(self, endpoint: str) -> str:
        with suppress(httpx2.InvalidURL):
            url = httpx2.URL(endpoint)
            if url.scheme in ("http", "https") and url.host:
                return str(url.copy_with(userinfo=b"")).rstrip("/")
        raise self.failure("HF_ENDPOINT is not an http or https URL. Correct it or unset it.")


def _route_through_policy(session: httpx2.Client) -> None:
    if not isinstance(session.send, partial) or session.send.func is not _dispatch:
        vars(session)["send"] = partial(_dispatch, session.send)


def _dispatch(send: Send, request: httpx2.Request, **options: Any) -> httpx2.Response:
    if not (policy := _policy.get()):
        return send(request, **options)
    # Two threads may each have wrapped the session. Clearing the policy makes an inner wrapper pass the request on.
    outer = _policy.set(None)
    try:
        return policy(send, request, **options)
    finally:
        _policy.reset(outer)


def _is_transient(response: httpx2.Response) -> bool:
    status = response.status_code
    over_quota = failures.is_over_quota(status, response.headers.get("X-Error-Message", ""))
    return status in (408, 429) or (status >= 500 and not over_quota)


def _told_to_wait(response: httpx2.Response) -> float | None:
    text = response.headers.get("Retry-After", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    limit = parse_ratelimit_headers(response.headers)
    return limit.reset_in_seconds if limit and not limit.remaining else None
