"""Serve the page and its documents on loopback, to read only."""

import re
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from html import unescape
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import parse_qsl

from hubpub.errors import HubpubError, InputError
from hubpub.explorer.documents import is_document
from hubpub.explorer.encoding import encoded
from hubpub.explorer.page_files import INDEX, page_files
from hubpub.privacy import secret_scan

Read = Callable[[str, Mapping[str, str]], bytes | None]
# Any port, as a tunnel may change it. A page that rebinds its own name to this machine still sends that name.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".json": "application/json"}


class PageServer(ThreadingHTTPServer):
    def __init__(self, read: Read, port: int) -> None:
        self.read, self.files = read, page_files()
        # Other users of a shared machine can reach its loopback too.
        self.secret = secrets.token_hex(12)
        # The page states its policy itself, for a static site.
        (policy,) = re.findall(r'Content-Security-Policy"\s+content="([^"]+)', self.files[INDEX].read_text("utf-8"))
        self.policy = f"{unescape(policy)}; frame-ancestors 'none'"
        try:
            super().__init__(("127.0.0.1", port), _PageRequest)
        except (OSError, OverflowError) as error:
            raise InputError(f"--port {port}: cannot listen there ({error}). Give another, or none.") from None

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{self.secret}/"


class _PageRequest(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 60

    def do_GET(self) -> None:
        address, _, query = self.path.partition("?")
        secret, slash, path = address.removeprefix("/").partition("/")
        if not _OWN_HOST.fullmatch(self.headers.get("Host", "")):
            self._refuse(HTTPStatus.FORBIDDEN, "The explorer answers only as 127.0.0.1 or localhost.")
        elif not (slash and secrets.compare_digest(secret.encode(), self.server.secret.encode())):
            self._refuse(HTTPStatus.NOT_FOUND, "Open the whole address that `hubpub explore` printed.")
        elif file := self.server.files.get(path or INDEX):
            self._send(HTTPStatus.OK, file.read_bytes(), PurePosixPath(file.name).suffix)
        else:
            self._send_document(path, dict(parse_qsl(query)))

    def _send_document(self, path: str, query: Mapping[str, str]) -> None:
        try:
            content = self.server.read(path, query) if is_document(path) else None
        # Whatever fails, the page must say so, and not wait.
        except Exception as error:
            cause = str(error) if isinstance(error, HubpubError) else f"hubpub failed: {error!r}"
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, secret_scan.mask(cause))
            return
        if content is None:
            self._refuse(HTTPStatus.NOT_FOUND, "The dataset has no such part.")
        else:
            self._send(HTTPStatus.OK, content, ".json")

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, encoded({"error": reason}), ".json")

    def _send(self, status: HTTPStatus, content: bytes, suffix: str) -> None:
        headers = {
            "Content-Type": f"{_TYPES[suffix]}; charset=utf-8",
            "Content-Length": str(len(content)),
            "Content-Security-Policy": self.server.policy,
            "Cross-Origin-Resource-Policy": "same-origin",
            "X-Content-Type-Options": "nosniff",
            "Cache-Control": "no-store",
        }
        # The reader may have gone on to another view.
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Only the CLI prints."""
