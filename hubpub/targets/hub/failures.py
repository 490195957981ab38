"""Classify the Hub's failures, and word them for the user."""

import re

import httpx2
from huggingface_hub.errors import HfHubHTTPError

LOG_IN = "Run `hf auth login` or set HF_TOKEN"
_QUOTA = re.compile(r"quota|storage (limit|space)", re.IGNORECASE)
_URL_QUERY = re.compile(r"(https?://[^\s?]+)\?[^\s)'\"]*")
MAX_QUOTED_CHARACTERS = 300


def quoted(text: object) -> str:
    """A server's or library's message on one short line, without the signatures that storage URLs carry."""
    return " ".join(_URL_QUERY.sub(r"\1", str(text)).split())[:MAX_QUOTED_CHARACTERS].rstrip(".")


def is_missing_repo(error: HfHubHTTPError) -> bool:
    """Whether the error means that the repo is missing or hidden from us, and not that the token is bad.

    The Hub answers 401 both to a bad token and to an anonymous request for a missing or private repo.
    """
    response = error.response
    if response.status_code != 401:
        return response.status_code == 404
    if "Invalid credentials" in (error.server_message or ""):
        return False
    return response.headers.get("X-Error-Code") == "RepoNotFound" or "Authorization" not in response.request.headers


def is_over_quota(status: int, said: str) -> bool:
    return status in (402, 507) or (status != 429 and bool(_QUOTA.search(said)))


def refusal(status: int, said: str) -> str:
    """The message, with cause and next step, for an HTTP error that retrying will not fix."""
    answer = f"HTTP {status}: {quoted(said)}" if said else f"HTTP {status}"
    if is_over_quota(status, said):
        return f"the storage quota is full ({answer}). Free some storage on the Hub, or raise the quota."
    if status == 401:
        return f"the Hub did not accept the token ({answer}). {LOG_IN} with a valid one."
    if status == 403:
        return (
            f"the token lacks the right to do this ({answer}). Check the namespace. "
            f"{LOG_IN} with a token that has write access to it."
        )
    return f"the Hub refused the request ({answer}). Check the repo id, --revision and HF_ENDPOINT."


def no_answer(error: httpx2.RequestError) -> str:
    if isinstance(error, httpx2.TimeoutException):
        return "no answer in time"
    return f"the connection failed: {quoted(error) or type(error).__name__}"
