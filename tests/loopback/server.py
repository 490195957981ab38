"""The HTTP side: dispatch, the request log and injected faults."""

import json
import secrets
import socket
import sys
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.loopback.routes import READ_TOKEN, ROUTES, WRITE_TOKEN, Reply, open_repo
from tests.loopback.store import GITATTRIBUTES, NEW_SPACE, Blobs, Refusal, Repo
from tests.loopback.xet import XetStores

DROP, STALL, LOSE_REPLY, CUT_REPLY = "drop", "stall", "lose reply", "cut reply"
CHUNK_BYTES = 2**20
LICENCES = ("apache-2.0", "mit", "cc-by-4.0", "cc-by-nc-4.0", "llama3.1", "gemma", "unknown", "other")


def environment(url, xet=False):
    return {
        "HF_ENDPOINT": url,
        "HF_TOKEN": WRITE_TOKEN,
        "HF_HUB_DISABLE_XET": "0" if xet else "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "HF_XET_TELEMETRY_ENABLED": "false",
        "HF_XET_CLIENT_RETRY_BASE_DELAY": "2ms",
        "HF_XET_CLIENT_READ_TIMEOUT": "5s",
    }


@dataclass
class Fault:
    route: str
    action: object
    times: int | None
    skip: int
    headers: dict
    message: str


class Request:
    def __init__(self, method, target, headers, stream):
        url = urlsplit(target)
        self.method, self.path, self.query, self.headers = method, url.path, dict(parse_qsl(url.query)), headers
        self.token = headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.route, self.parts, self.status, self.received, self.sent = None, {}, None, 0, 0
        self.target, self._stream = target, stream
        for name, (methods, pattern, _) in ROUTES.items():
            if method in methods and (match := pattern.fullmatch(url.path)):
                self.route = name
                self.parts = {key: unquote(value) for key, value in match.groupdict().items() if value}
                break

    def __repr__(self):
        return f"<{self.method} {self.path} {self.status}>"

    def chunks(self):
        while left := int(self.headers.get("Content-Length", 0)) - self.received:
            if not (chunk := self._stream.read(min(left, CHUNK_BYTES))):
                raise ConnectionAbortedError
            self.received += len(chunk)
            yield chunk

    def read(self):
        return b"".join(self.chunks())

    def json(self):
        return json.loads(self.read())


class Hub:
    # Entries on a page of a tree, and the size above which an LFS upload goes in parts.
    page_size = 1000
    part_bytes = 64 * 2**20
    # The most that one response holds of a file.
    response_bytes = 50 * 10**9
    xet_token_seconds = 3600

    def __init__(self, folder):
        self.blobs, self.xet = Blobs(folder / "blobs"), XetStores(folder / "xet")
        self.repos, self.requests, self.faults = {}, [], []
        # What a new repo's first commit holds; None for no such commit.
        self.initial_files = {".gitattributes": GITATTRIBUTES}
        self.lock, self.stopped = threading.RLock(), threading.Event()
        self.tokens, self.licences = {READ_TOKEN, WRITE_TOKEN}, set(LICENCES)
        # Old repo id -> new repo id.
        self.moved = {}
        self._servers, self.cdn_url = [], None
        self.url = self._listen()

    def __enter__(self):
        self._serve()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _listen(self):
        server = _Server(("127.0.0.1", 0), _Handler)
        server.hub = self
        self._servers.append(server)
        return f"http://127.0.0.1:{server.server_port}"

    def _serve(self):
        threading.Thread(target=self._servers[-1].serve_forever, args=[0.02], daemon=True).start()

    def start_cdn(self):
        """Redirect downloads of large files to another origin."""
        self.cdn_url = self._listen()
        self._serve()

    def issue_token(self):
        """A token that may write, and is as long as a Trusted Publisher's."""
        self.tokens.add(token := f"hf_jwt_{secrets.token_hex(200)}")
        return token

    def expire_tokens(self, *but):
        """Expire all that `issue_token` gave."""
        self.tokens = {READ_TOKEN, WRITE_TOKEN, *but}

    def create(self, repo_id, repo_type="dataset", contents=None, private=False):
        repo = Repo(repo_id, repo_type, self.blobs, private)
        if self.initial_files is not None:
            starters = NEW_SPACE if repo_type == "space" else {}
            repo.initial = repo.commit(self.initial_files | starters, message="initial commit")
        if contents:
            repo.commit(contents)
        self.repos[repo_type, repo_id] = repo
        return repo

    def repo(self, repo_id, repo_type=None):
        if repo_type is None:
            repo_type = next((kind for kind in ("dataset", "space") if (kind, repo_id) in self.repos), "model")
        return self.repos[repo_type, repo_id]

    def seen(self, *routes):
        return [request for request in self.requests if request.route in routes]

    def downloads(self):
        """The repo path of each GET of a file."""
        return [request.parts["path"] for request in self.seen("resolve") if request.method == "GET"]

    @property
    def uploaded_bytes(self):
        """Of large files: every byte sent over LFS, and the chunks that were new over Xet."""
        return sum(request.received for request in self.seen("upload", "part")) + self.xet.new_bytes

    def forget_requests(self):
        self.requests, self.xet.new_bytes = [], 0

    def fail(self, route, action, *, times=1, skip=0, headers=None, message="Injected fault"):
        assert route == "*" or route in ROUTES
        self.faults.append(Fault(route, action, times, skip, headers or {}, message))

    def take_fault(self, route):
        with self.lock:
            for fault in self.faults:
                if fault.route in (route, "*") and fault.times != 0:
                    if not fault.skip:
                        fault.times = fault.times and fault.times - 1
                        return fault
                    fault.skip -= 1
        return None

    def answer(self, request, fault):
        try:
            if fault and isinstance(fault.action, int):
                refusal = Refusal(fault.action, fault.message)
                refusal.headers |= fault.headers
                raise refusal
            if not request.route:
                raise Refusal(404, "No such route")
            if request.token and request.token not in self.tokens:
                raise Refusal(401, "Invalid credentials in Authorization header")
            parts = dict(request.parts)
            if new_id := self.moved.get(parts.get("repo")):
                return Reply({}, 307, {"Location": request.target.replace(parts["repo"], new_id, 1)})
            if "repo" in parts:
                parts["repo"] = open_repo(self, request, parts.pop("kind", "models"), parts["repo"])
            reply = ROUTES[request.route][2](self, request, **parts)
        except Refusal as refusal:
            return Reply(refusal.body, refusal.status, refusal.headers)
        return reply if isinstance(reply, Reply) else Reply(reply)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, request = self.server.hub, Request(self.command, self.path, self.headers, self.rfile)
        hub.requests.append(request)
        fault = hub.take_fault(request.route)
        action = fault and fault.action
        if callable(action):
            action()
        if action == STALL:
            hub.stopped.wait()
        if action in (DROP, STALL) or hub.stopped.is_set():
            self._hang_up()
            return
        reply = hub.answer(request, fault)
        request.status = reply.status
        for _ in request.chunks():
            pass
        if action != LOSE_REPLY:
            self._send(request, reply, whole=action != CUT_REPLY)
        if action in (LOSE_REPLY, CUT_REPLY):
            self._hang_up()

    do_DELETE = do_HEAD = do_POST = do_PUT = do_GET

    def _hang_up(self):
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_WR)

    def _send(self, request, reply, whole):
        is_file = isinstance(reply.body, Path)
        body = reply.span if is_file else json.dumps(reply.body).encode()
        self.send_response(reply.status)
        kind = "application/octet-stream" if is_file else "application/json"
        for name, value in ({"Content-Type": kind, "Content-Length": len(body)} | reply.headers).items():
            self.send_header(name, value)
        body = b"" if self.command == "HEAD" else body if whole else body[: len(body) // 2]
        request.sent = len(body)
        self.end_headers()
        if body and is_file:
            with reply.body.open("rb") as file:
                self.connection.sendfile(file, body.start, len(body))
        elif body:
            self.wfile.write(body)
