"""What the Hub answers. A handler takes the hub, the request and the named parts of its path."""

import base64
import json
import re
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, urlencode, urlsplit

import yaml
from pathspec import GitIgnoreSpec

from tests.loopback.store import Refusal, git_id, is_large

WRITE_TOKEN = "hf_" + "w1" * 17
READ_TOKEN = "hf_" + "r2" * 17
_API = r"/api/(?P<kind>models|datasets|spaces)/(?P<repo>[^/]+/[^/]+)"
_WEB = r"/(?:(?P<kind>datasets|spaces)/)?(?P<repo>[^/]+/[^/]+)"
_REVISION = r"/(?P<revision>[^/]+)"
# name -> (methods, path pattern, handler)
ROUTES = {}


@dataclass
class Reply:
    # JSON, or a file with the part of it to send.
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    span: range | None = None


def route(methods, pattern):
    def register(handler):
        ROUTES[handler.__name__] = methods.split(), re.compile(pattern, re.DOTALL), handler
        return handler

    return register


def open_repo(hub, request, kind, repo_id):
    repo = hub.repos.get((kind.removesuffix("s"), repo_id))
    if not repo or (repo.private and not request.token):
        raise Refusal(404 if request.token else 401, "Repository not found", "RepoNotFound")
    return repo


def _need_acceptance(repo, request):
    if repo.gated and request.token not in repo.accepted:
        why = "you are not in the authorized list" if request.token else "you must be authenticated to access it"
        raise Refusal(403 if request.token else 401, f"Access to {repo.id} is restricted and {why}.", "GatedRepo")


def _need_write(request):
    if not request.token:
        raise Refusal(401, "Invalid credentials in Authorization header")
    if request.token == READ_TOKEN and "create_pr" not in request.query:
        raise Refusal(403, "You don't have the rights to write here")


@route("GET", "/api/whoami-v2")
def whoami(hub, request):
    return {"name": "lab", "auth": {"accessToken": {"role": "read" if request.token == READ_TOKEN else "write"}}}


@route("POST", "/oauth/token")
def exchange(hub, request):
    """A Trusted Publisher's token. It claims no lifetime, so that the client never answers from its cache."""
    return {"access_token": hub.issue_token(), "token_type": "bearer", "expires_in": 0}


def _entry(path, file):
    entry = {"type": "file", "path": path, "size": file.size, "oid": file.git_id}
    if file.pointer_size:
        entry["lfs"] = {"oid": file.sha256, "size": file.size, "pointerSize": file.pointer_size}
    return entry


def _entries(commit):
    folders = {path[: slash.start()] for path in commit.files for slash in re.finditer("/", path)}
    entries = {path: {"type": "directory", "path": path, "size": 0, "oid": git_id(path.encode())} for path in folders}
    return dict(sorted((entries | {path: _entry(path, file) for path, file in commit.files.items()}).items()))


@route("POST", "/api/repos/create")
def create(hub, request):
    _need_write(request)
    asked = request.json()
    repo_id, repo_type = f"{asked['organization']}/{asked['name']}", asked.get("type", "model")
    if repo_type == "space" and asked.get("sdk") != "static":
        raise Refusal(400, "This Hub has only static Spaces")
    with hub.lock:
        if repo := hub.repos.get((repo_type, repo_id)):
            raise Refusal(409, "You already created this repo", url=f"{hub.url}/{repo.prefix}")
        repo = hub.create(repo_id, repo_type, private=asked.get("visibility") == "private")
    return {"url": f"{hub.url}/{repo.prefix}"}


@route("GET", f"{_API}(?:/revision{_REVISION})?")
def info(hub, request, repo, revision=None):
    if not repo.branches and not revision:
        return {"id": repo.id, "sha": None, "siblings": []}
    head = repo.at(revision or "main")
    siblings = [{"rfilename": path} for path in sorted(head.files)]
    for sibling in siblings if "blobs" in request.query else ():
        file = head.files[sibling["rfilename"]]
        sibling.update(size=file.size, blobId=file.git_id)
        if file.pointer_size:
            sibling["lfs"] = {"sha256": file.sha256, "size": file.size, "pointerSize": file.pointer_size}
    if repo.type == "space":
        access = {"visibility": "protected" if repo.protected else "private" if repo.private else "public"}
    else:
        access = {"gated": repo.gated and "manual"}
    # Asked to expand some properties, the Hub leaves out the others.
    expanded = parse_qs(urlsplit(request.target).query).get("expand", access)
    if unknown := {"gated", "visibility"}.intersection(expanded) - access.keys():
        raise Refusal(400, f"Cannot expand {unknown}")
    access = {key: value for key, value in access.items() if key in expanded}
    return {"id": repo.id, "sha": head.id, "private": repo.private, "siblings": siblings, **access}


@route("GET", f"{_API}/auth-check(?P<write>/write)?")
def auth(hub, request, repo, write=None):
    if write:
        _need_write(request)
    else:
        _need_acceptance(repo, request)
    return {}


@route("GET", f"{_API}/commits{_REVISION}")
def commits(hub, request, repo, revision):
    unknown = {"message": "", "authors": [], "date": "2026-01-01T00:00:00.000Z"}
    return [{"id": commit.id, "title": commit.message, **unknown} for commit in reversed(repo.history(revision))]


@route("GET", f"{_API}/tree{_REVISION}(?:/(?P<path>.*))?")
def tree(hub, request, repo, revision, path=""):
    entries, prefix = _entries(repo.at(revision)), f"{path}/" if path else ""
    if path and entries.get(path, {}).get("type") != "directory":
        raise Refusal(404, f"{path} does not exist", "EntryNotFound")
    recursive = request.query.get("recursive", "").lower() in ("true", "1")
    names = [name for name in entries if name.startswith(prefix) and (recursive or "/" not in name[len(prefix) :])]
    start = int(request.query.get("cursor", 0))
    end = start + hub.page_size
    link = f'<{hub.url}{request.path}?{urlencode(request.query | {"cursor": end})}>; rel="next"'
    return Reply([entries[name] for name in names[start:end]], headers={"Link": link} if names[end:] else {})


@route("POST", f"{_API}/paths-info{_REVISION}")
def paths_info(hub, request, repo, revision):
    _need_acceptance(repo, request)
    paths, entries = parse_qs(request.read().decode()).get("paths", []), _entries(repo.at(revision))
    if len(paths) > 1000:
        raise Refusal(413, "At most 1000 paths")
    return [entries[path] for path in paths if path in entries]


def _metadata_errors(hub, metadata):
    licences, name, link = (metadata.get(key) for key in ("license", "license_name", "license_link"))
    if licences is not None and not set(licences if isinstance(licences, list) else [licences]) <= hub.licences:
        yield f'"license" must be one of [{", ".join(sorted(hub.licences))}]'
    if name is not None and not re.fullmatch(r"[a-z0-9-.]+", name):
        yield f'"license_name" with value "{name}" fails to match the required pattern: /^[a-z0-9-.]+$/'
    if link is not None and not (link in ("LICENSE", "LICENSE.md") or link.startswith(("https://", hub.url))):
        yield '"license_link" must be a valid uri'


@route("POST", "/api/validate-yaml")
def validate(hub, request):
    block = re.match(r"---\r?\n(.*?)\r?\n---", request.json()["content"], re.DOTALL)
    try:
        metadata = block and yaml.load(block[1], getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        errors = list(_metadata_errors(hub, metadata)) if isinstance(metadata, dict) else []
    except yaml.YAMLError as error:
        errors = [str(error)]
    warnings = [{"message": "empty or missing yaml metadata in repo card"}] * (not block)
    return Reply({"errors": [{"message": error} for error in errors], "warnings": warnings}, 400 if errors else 200)


@route("POST", f"{_API}/preupload{_REVISION}")
def preupload(hub, request, repo, revision):
    _need_write(request)
    asked, files = request.json(), repo.at(revision).files if repo.branches else {}
    stored = repo.read(".gitignore", revision).decode() if ".gitignore" in files else ""
    ignored = GitIgnoreSpec.from_lines(asked.get("gitIgnore", stored).splitlines())
    answers = [
        {
            "path": file["path"],
            "uploadMode": "lfs" if is_large(file["path"], file["size"]) else "regular",
            "shouldIgnore": ignored.match_file(file["path"]),
            "oid": files[file["path"]].oid if file["path"] in files else None,
        }
        for file in asked["files"]
    ]
    return {"files": answers}


@route("POST", rf"{_WEB}\.git/info/lfs/objects/batch")
def batch(hub, request, repo):
    objects = request.json()["objects"]
    for blob in objects:
        if blob["oid"] not in repo.held:
            url = f"{hub.url}/lfs/{repo.type}s/{repo.id}/{blob['oid']}"
            blob["actions"] = {"upload": {"href": url}, "verify": {"href": f"{url}/verify"}}
            if blob["size"] > hub.part_bytes:
                parts = range(1, -(-blob["size"] // hub.part_bytes) + 1)
                header = {str(number): f"{hub.url}/lfs-part" for number in parts}
                blob["actions"]["upload"]["header"] = header | {"chunk_size": str(hub.part_bytes)}
    return {"objects": objects}


# As with a signed URL, these need no token.
_SIGNED = r"/lfs/(?P<repo_type>model|dataset|space)s/(?P<repo_id>[^/]+/[^/]+)/(?P<oid>[0-9a-f]{64})"


@route("PUT", _SIGNED)
def upload(hub, request, repo_type, repo_id, oid):
    hub.repos[repo_type, repo_id].held.add(hub.blobs.add(request.chunks(), oid))
    return {}


@route("PUT", "/lfs-part")
def part(hub, request):
    name = secrets.token_hex(16)
    with hub.blobs.path(f"part-{name}").open("wb") as file:
        file.writelines(request.chunks())
    return Reply({}, headers={"ETag": name})


@route("POST", _SIGNED)
def complete(hub, request, repo_type, repo_id, oid):
    held = hub.repos[repo_type, repo_id].held
    paths = [hub.blobs.path(f"part-{Path(part['etag']).name}") for part in request.json()["parts"]]
    if oid not in held:
        held.add(hub.blobs.add((path.read_bytes() for path in paths), oid))
    for path in paths:
        path.unlink(missing_ok=True)
    return {}


@route("POST", f"{_SIGNED}/verify")
def verify(hub, request, repo_type, repo_id, oid):
    if oid not in hub.repos[repo_type, repo_id].held:
        raise Refusal(404, "The object was not uploaded")
    return {}


@route("GET", f"{_API}/xet-write-token{_REVISION}")
def xet_token(hub, request, repo, revision):
    _need_write(request)
    url, expiry = hub.xet.new_url(), int(time.time()) + hub.xet_token_seconds
    headers = {"X-Xet-Cas-Url": url, "X-Xet-Access-Token": "local", "X-Xet-Token-Expiration": str(expiry)}
    return Reply({"casUrl": url, "accessToken": "local", "exp": expiry}, headers=headers)


def _committed_file(hub, repo, key, value):
    if key == "file":
        return hub.blobs.regular(base64.b64decode(value["content"]))
    if key == "lfsFile":
        if value["oid"] not in repo.held:
            if not (chunks := hub.xet.content(value["oid"])):
                raise Refusal(400, f"The LFS pointer of {value['path']} points to a file that does not exist")
            repo.held.add(hub.blobs.add(chunks, value["oid"]))
        return hub.blobs.large(value["oid"])
    return None


@route("POST", f"{_API}/commit{_REVISION}")
def commit(hub, request, repo, revision):
    _need_write(request)
    header, *lines = [json.loads(line) for line in request.read().splitlines()]
    changes = {line["value"]["path"]: _committed_file(hub, repo, **line) for line in lines}
    with repo.lock:
        head = repo.at(revision) if repo.branches else None
        refs = repo.pull_requests if revision in repo.pull_requests else repo.branches
        if head and revision not in refs:
            raise Refusal(400, f"{revision} is not a branch")
        if (parent := header["value"].get("parentCommit")) and not (head and head.id.startswith(parent)):
            raise Refusal(412, "A commit has happened since. Please refresh and try again.")
        for path in (line["value"]["path"] for line in lines if line["key"] == "deletedFolder"):
            changes = {name: None for name in head.files if name.startswith(path.rstrip("/") + "/")} | changes
        if any(line["key"] == "deletedFile" and line["value"]["path"] not in head.files for line in lines):
            raise Refusal(404, "A file with this name doesn't exist", "EntryNotFound")
        made, number = repo.child(head, changes, header["value"]["summary"]), len(repo.pull_requests) + 1
        reply = {"commitOid": made.id, "commitUrl": f"{hub.url}/{repo.prefix}/commit/{made.id}"}
        if "create_pr" in request.query:
            repo.pull_requests[f"refs/pr/{number}"] = made
            return reply | {"pullRequestUrl": f"{hub.url}/{repo.prefix}/discussions/{number}"}
        refs[revision] = made
    return reply


def _name_commit(repo, names, name, revision):
    with repo.lock:
        if name in names:
            raise Refusal(409, f"Reference already exists: {name}")
        names[name] = repo.at(revision)
    return {}


@route("POST", f"{_API}/branch/(?P<name>[^/]+)")
def branch(hub, request, repo, name):
    _need_write(request)
    return _name_commit(repo, repo.branches, name, request.json().get("startingPoint", "main"))


@route("DELETE", f"{_API}/branch/(?P<name>[^/]+)")
def delete_branch(hub, request, repo, name):
    _need_write(request)
    if name == "main":
        raise Refusal(403, "Cannot delete refs/heads/main")
    with repo.lock:
        if not repo.branches.pop(name, None):
            raise Refusal(404, f"Invalid rev id: {name}", "RevisionNotFound")
    return {}


@route("POST", f"{_API}/tag{_REVISION}")
def tag(hub, request, repo, revision):
    _need_write(request)
    return _name_commit(repo, repo.tags, request.json()["tag"], revision)


@route("GET", f"{_API}/refs")
def refs(hub, request, repo):
    def listed(prefix, names):
        return [{"name": name, "ref": prefix + name, "targetCommit": commit.id} for name, commit in names.items()]

    found = {"branches": listed("refs/heads/", repo.branches), "tags": listed("refs/tags/", repo.tags), "converts": []}
    return found | ({"pullRequests": listed("", repo.pull_requests)} if "include_prs" in request.query else {})


@route("GET HEAD", f"{_WEB}/resolve{_REVISION}/(?P<path>.+)")
def resolve(hub, request, repo, revision, path):
    _need_acceptance(repo, request)
    head = repo.at(revision)
    if not (file := head.files.get(path)):
        refusal = Refusal(404, "Entry not found", "EntryNotFound")
        refusal.headers["X-Repo-Commit"] = head.id
        raise refusal
    headers = {"X-Repo-Commit": head.id, "ETag": f'"{file.oid}"', "Accept-Ranges": "bytes"}
    if hub.cdn_url and file.pointer_size:
        linked = {"X-Linked-Etag": headers["ETag"], "X-Linked-Size": file.size, "X-Repo-Commit": head.id}
        return Reply({}, 302, linked | {"Location": f"{hub.cdn_url}/cdn/{file.sha256}?Signature=signed"})
    return _content(hub, request, file.sha256, headers)


@route("GET HEAD", "/cdn/(?P<sha256>[0-9a-f]{64})")
def cdn(hub, request, sha256):
    return _content(hub, request, sha256, {"ETag": f'"{sha256}"', "Accept-Ranges": "bytes"})


def _content(hub, request, sha256, headers):
    path = hub.blobs.path(sha256)
    span = whole = range(path.stat().st_size)
    if asked := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("Range", "")):
        first, last = asked.groups()
        span = span[int(first) : int(last) + 1 if last else None] if first else span[-int(last) :]
        if not span:
            raise Refusal(416, "Range not satisfiable")
        headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(whole)}"
    if request.method == "GET" and len(span) > hub.response_bytes:
        raise Refusal(400, "The file is too large for one response")
    return Reply(path, 206 if asked else 200, headers, span)
