"""The Hub client, with one policy for timeouts, retries and errors.

`huggingface_hub` sets no timeouts, retries only some calls, and logs its retries. All its requests pass through the
`send` of one shared session, so the policy is applied there, but only inside `HubClient.calling()`: other users of the
library in this process see no change.
"""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from huggingface_hub import HfApi, get_session
from huggingface_hub.errors import HfHubHTTPError, OfflineModeIsEnabled
from huggingface_hub.utils import hf_raise_for_status, httpx

from hubpub.errors import TargetError
from hubpub.runtime import progress
from hubpub.targets.backoff import Backoff, patience, seconds_setting
from hubpub.targets.base import OutcomeUnknown, RepoType
from hubpub.targets.blob_reading import FileRange
from hubpub.targets.hub import failures
from hubpub.targets.hub.tokens import Token
from hubpub.version import __version__

TIMEOUT_SECONDS = 20.0
# The Hub allows itself a minute for a commit, and storage may take as long to accept an upload.
SLOW_REQUEST_FACTOR = 3
CONNECT_SECONDS = 5.0
# An endpoint that has never answered is more likely wrong than busy.
FIRST_CONTACT_SECONDS = 3.0
# Once patience is used up, the time that a Hub gets to show that it is back.
LAST_CHANCE_SECONDS = 2.0
_NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError)

Send = Callable[..., Any]
_policy: ContextVar[Send | None] = ContextVar("policy", default=None)


class HubClient:
    def __init__(self, repo_id: str, repo_type: RepoType) -> None:
        self.repo_id, self.repo_type = repo_id, repo_type
        self.endpoint = (os.environ.get("HF_ENDPOINT") or HfApi().endpoint).rstrip("/")
        self.timeout = seconds_setting("HUBPUB_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
        self.public_endpoint = self._without_password(self.endpoint)
        self.api_url = f"{self.endpoint}/api/{repo_type}s/{repo_id}"
        prefix = "" if repo_type == "model" else f"{repo_type}s/"
        self.repo_url = f"{self.public_endpoint}/{prefix}{repo_id}"
        self._has_answered = False
        self.token = Token(repo_id)
        self.api = HfApi(self.endpoint, False, library_name="hubpub", library_version=__version__)
        self.renew_token(None)
        # `_send` puts the current token into each request, so `api` may keep the first.
        self.api.token = self.token.value or False

    @property
    def headers(self) -> dict[str, str]:
        authorization = {"authorization": f"Bearer {self.token.value}"} if self.token.value else {}
        return {"user-agent": f"hubpub/{__version__}", **authorization}

    @contextmanager
    def calling(self, upload: io.BufferedIOBase | None = None) -> Iterator[HfApi]:
        """Apply the policy in this thread. `upload` is the file that requests read their bodies from."""
        outer = _policy.set(partial(self._send, upload))
        try:
            _route_through_policy(get_session())
            yield self.api
        except HfHubHTTPError as error:
            raise self.failure(failures.refusal_of(error, self.repo_url)) from error
        except OfflineModeIsEnabled as error:
            raise self.failure("HF_HUB_OFFLINE is set. Unset it to reach the Hub.") from error
        except json.JSONDecodeError as error:
            raise self.failure(f"{self.public_endpoint} does not answer like a Hub. Check HF_ENDPOINT.") from error
        finally:
            _policy.reset(outer)

    def request(self, method: str, url: str, **options: Any) -> Any:
        """Send a request that `HfApi` has no suitable method for. Call this inside `calling`."""
        response = get_session().request(method, url, headers=self.headers, **options)
        hf_raise_for_status(response)
        return response

    def failure(self, text: str) -> TargetError:
        return TargetError(f"{self.repo_id}: {failures.masked(text)}")

    def renew_token(self, refused: str | None) -> bool:
        """Return whether there is a newer token. Getting one may take requests, which the policy then covers."""
        with self.calling():
            return self.token.renew(refused)

    def pause(self, backoff: Backoff, cause: str, told: float | None = None) -> None:
        """Wait to try again, or fail if the time for that is up."""
        if not backoff.pause(failures.masked(f"{self.repo_id}: {cause}; trying again"), told=told):
            when = f"in {told:.0f} s, as the Hub asks" if told else "later"
            raise self.failure(f"gave up on {self.public_endpoint} ({cause}). Run the command again {when}.")

    def _send(self, upload: io.BufferedIOBase | None, send: Send, request: Any, **options: Any) -> Any:
        is_commit = request.headers.get("Content-Type") == "application/x-ndjson"
        if upload and not isinstance(request.stream, httpx.ByteStream):
            request = _repeatable(request, upload)
        backoff, renewed, has_stalled = Backoff(), False, False
        while True:
            token = self.token.value if self.token.is_in(request.headers.get("Authorization", "")) else None
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            seconds = self._timeout(bool(is_commit or upload), has_stalled)
            request.extensions["timeout"] = httpx.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)).as_dict()
            try:
                response = send(request, **options)
            except httpx.RequestError as error:
                has_stalled = isinstance(error, httpx.TimeoutException)
                self._after_no_answer(error, backoff, is_commit)
            else:
                self._has_answered = True
                if warning := response.headers.pop("X-HF-Warning", None):
                    progress.status(f"The Hub says: {failures.quoted(warning)}")
                if response.status_code == 401 and token and not renewed and self.renew_token(token):
                    renewed = True
                    response.close()
                elif failures.is_transient(response):
                    self._after_bad_answer(response, backoff, is_commit)
                else:
                    return response

    def _timeout(self, is_slow: bool, has_stalled: bool) -> float:
        usual = self.timeout * (SLOW_REQUEST_FACTOR if is_slow else 1)
        # A hurry must not cut short an upload that is only slow.
        if os.environ.get("HUBPUB_TIMEOUT_SECONDS") or (is_slow and not has_stalled):
            return usual
        return min(usual, patience() or (usual if self._has_answered else LAST_CHANCE_SECONDS))

    def _after_no_answer(self, error: Exception, backoff: Backoff, is_commit: bool) -> None:
        cause, was_sent = failures.no_answer(error), not isinstance(error, _NOT_SENT)
        if is_commit and was_sent:
            raise OutcomeUnknown(cause) from error
        if was_sent or self._has_answered:
            self.pause(backoff, cause)
        elif not backoff.pause(f"{self.repo_id}: {cause}; trying again", within=FIRST_CONTACT_SECONDS):
            raise self.failure(
                f"cannot reach {self.public_endpoint} ({cause}). Check the network, the proxy and HF_ENDPOINT."
            ) from error

    def _after_bad_answer(self, response: Any, backoff: Backoff, is_commit: bool) -> None:
        limited, told = response.status_code == 429, failures.told_to_wait(response)
        said = failures.explanation(response) if limited else ""
        response.close()
        cause = "rate limited, HTTP 429" if limited else f"HTTP {response.status_code}"
        cause += f": {failures.quoted(said)}" if said else ""
        if told is None and failures.is_long_limit(said):
            raise self.failure(
                f"the Hub takes no more for now ({cause}). Run the command again once that limit has passed. "
                "If a schedule runs it, make its passes less frequent."
            )
        if is_commit and not limited:
            # A gateway may fail after the Hub has made the commit.
            raise OutcomeUnknown(cause, told)
        self.pause(backoff, cause, told)

    def _without_password(self, endpoint: str) -> str:
        with suppress(httpx.InvalidURL):
            url = httpx.URL(endpoint)
            if url.scheme in ("http", "https") and url.host:
                return str(url.copy_with(userinfo=b"")).rstrip("/")
        raise self.failure("HF_ENDPOINT is not an http or https URL. Correct it or unset it.")


def _repeatable(request: Any, upload: io.BufferedIOBase) -> Any:
    """The request with a body that a retry or a redirect can send again. httpx reads a file only once."""
    body = FileRange(upload, upload.tell(), int(request.headers["Content-Length"]))
    return httpx.Request(
        request.method, request.url, headers=request.headers, content=body, extensions=request.extensions
    )


def _route_through_policy(session: Any) -> None:
    if not isinstance(session.send, partial) or session.send.func is not _dispatch:
        vars(session)["send"] = partial(_dispatch, session.send)


def _dispatch(send: Send, request: Any, **options: Any) -> Any:
    if not (policy := _policy.get()):
        return send(request, **options)
    # Two threads may each have wrapped the session. Clearing the policy makes an inner wrapper pass the request on.
    outer = _policy.set(None)
    try:
        return policy(send, request, **options)
    finally:
        _policy.reset(outer)
