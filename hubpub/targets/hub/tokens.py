"""The Hub token, which may expire and be replaced while a command runs."""

import threading

from huggingface_hub import get_token

from hubpub.errors import TargetError
from hubpub.targets.hub import failures


class Token:
    """What `huggingface_hub` finds. It is read again only once refused, so a push does not follow `hf auth switch`."""

    def __init__(self, repo_id: str) -> None:
        self._repo_id, self._lock = repo_id, threading.Lock()
        self._used: set[str] = set()
        self.value: str | None = None

    def is_in(self, authorization: str) -> bool:
        """Whether this header has a token that is ours or once was."""
        return authorization.removeprefix("Bearer ") in self._used

    def renew(self, refused: str | None) -> bool:
        """Look for a newer token than `refused`, and return whether there is one."""
        with self._lock:
            if self.value == refused:
                self.value = self._read() or refused
            return self.value != refused

    def _read(self) -> str | None:
        try:
            token = get_token()
        except TargetError:
            raise
        except Exception as error:  # The client's errors for a failed exchange differ between its versions.
            # A decoding error would quote the token's bytes.
            cause = type(error).__name__ if isinstance(error, UnicodeError) else failures.quoted(error)
            raise self._failure(f"cannot get a token ({cause})") from error
        if token:
            failures.never_show(token)
            if not (token.isascii() and token.isprintable()):
                raise self._failure("the token has characters that no token has")
            self._used.add(token)
        return token

    def _failure(self, cause: str) -> TargetError:
        return TargetError(f"{self._repo_id}: {cause}. {failures.LOG_IN}.")
