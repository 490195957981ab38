"""Classify the Hub's failures, and word them for the user."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from huggingface_hub.errors import GatedRepoError, HfHubHTTPError
from huggingface_hub.utils import httpx

LOG_IN = "Run `hf auth login` or set HF_TOKEN"
_QUOTA = re.compile(r"quota|storage (limit|space)", re.IGNORECASE)
_URL_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s)'\"]*")
_LONG_LIMIT = re.compile(r"\bper (hour|day)\b|\b(hourly|daily)\b|retry this action in", re.IGNORECASE)
_USED_UP = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d+)")
_ASKS_TO_WRITE = re.compile(r"/auth-check/write$|/xet-write-token/")
MAX_QUOTED_CHARACTERS = 300
_tokens: set[str] = set()


def never_show(token: str) -> None:
    _tokens.add(token)


def masked(text: str) -> str:
    for token in sorted(_tokens, key=len, reverse=True):
        text = text.replace(token, "***")
    return text


def quoted(text: object) -> str:
    """A server's or library's message on one short line, without tokens or the signatures of storage URLs."""
    return " ".join(_URL_QUERY.sub(r"\1", masked(str(text))).split())[:MAX_QUOTED_CHARACTERS].rstrip(".")


def is_missing_repo(error: HfHubHTTPError) -> bool:
    """Whether the error means that the repo is missing or hidden from us, and not that the token is bad.

    The Hub answers 401 both to a bad token and to an anonymous request for a missing or private repo.
    """
    response = error.response
    if isinstance(error, GatedRepoError):
        return False
    if response.status_code != 401:
        return response.status_code == 404
    if "Invalid credentials" in (error.server_message or ""):
        return False
    return response.headers.get("X-Error-Code") == "RepoNotFound" or "Authorization" not in response.request.headers


def is_over_quota(status: int, said: str) -> bool:
    return status in (402, 507) or (status != 429 and bool(_QUOTA.search(said)))


def is_transient(response: Any) -> bool:
    status = response.status_code
    over_quota = is_over_quota(status, response.headers.get("X-Error-Message", ""))
    return status in (408, 429) or (status >= 500 and not over_quota)


def is_long_limit(said: str) -> bool:
    """Whether a 429 is for a limit that outlasts our retries, such as that on commits per hour."""
    return bool(_LONG_LIMIT.search(said))


def told_to_wait(response: Any) -> float | None:
    text = response.headers.get("Retry-After", "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(text).timestamp() - time.time())
    return max(map(float, _USED_UP.findall(response.headers.get("RateLimit", ""))), default=None)


def explanation(response: Any) -> str:
    """What the Hub says about an error, in the body or else in a header."""
    with suppress(httpx.RequestError, ValueError):
        response.read()
        if response.headers.get("Content-Type", "").startswith("text/plain") and response.text:
            return response.text
        match response.json():
            case {"error": str(said)}:
                return said
    return response.headers.get("X-Error-Message", "")


def refusal_of(error: HfHubHTTPError, repo_url: str) -> str:
    status, request, said = error.response.status_code, error.response.request, error.server_message or ""
    writing = request.method not in ("GET", "HEAD") or bool(_ASKS_TO_WRITE.search(request.url.path))
    if isinstance(error, GatedRepoError) and not writing:
        return (
            f"the repo is gated (HTTP {status}: {quoted(said)}). Accept its terms at {repo_url}, and wait if its "
            f"owner has to approve. {LOG_IN} with a token of that account that may read gated repos."
        )
    return refusal(status, said, "write" if writing else "read")


def refusal(status: int, said: str, access: str = "write") -> str:
    """The message, with cause and next step, for an HTTP error that retrying will not fix."""
    answer = f"HTTP {status}: {quoted(said)}" if said else f"HTTP {status}"
    if is_over_quota(status, said):
        return f"the storage quota is full ({answer}). Free some storage on the Hub, or raise the quota."
    if status == 401:
        return f"the Hub did not accept the token ({answer}). {LOG_IN} with a valid one."
    if status == 403:
        return (
            f"the token lacks the right to do this ({answer}). Check the namespace. "
            f"{LOG_IN} with a token that has {access} access to it."
        )
    return f"the Hub refused the request ({answer}). Check the repo id, --revision and HF_ENDPOINT."


def no_answer(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no answer in time"
    return f"the connection failed: {quoted(error) or type(error).__name__}"
