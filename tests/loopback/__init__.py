"""A Hub on 127.0.0.1 for the real client, `datasets` and `transformers`.

The `hub` fixture starts one, and points this process and its children at it with a token that may write.
It uploads over LFS; `any_hub` runs a test twice, over LFS and over Xet.

    def test_push(cli, hub, tmp_path):
        cli("push-generations", run, "--repo-id", "lab/runs")
        repo = hub.repo("lab/runs")                     # KeyError if there is none
        assert len(repo.pushes()) == 1                  # commits on main but the initial one, oldest first
        repo.files(), repo.read("README.md"), repo.private, repo.branches, repo.tags, repo.pull_requests
        folder = repo.materialise(tmp_path / "copy")    # or (folder, revision): a branch, a tag, a commit or its id
        datasets.load_dataset("lab/runs", split="train")

Set-up without the client; the second line is also how another writer gets in the way:

    repo = hub.create("lab/runs", "dataset", {"README.md": b"..."}, private=False)
    repo.commit({"notes.txt": b"...", "old.txt": None})

What the client did. Route names are the keys of `routes.ROUTES`:

    hub.requests                        # each has .route, .method, .path, .status, .received, .sent
    hub.seen("commit"), hub.downloads(), hub.uploaded_bytes, hub.forget_requests()

Faults, each for the next `times` requests of a route (None for ever; "*" is any route):

    hub.fail("commit", 429, headers={"Retry-After": "1"})
    hub.fail("tree", 503, times=3)
    hub.fail("upload", DROP)            # or STALL, LOSE_REPLY (the work is done first), CUT_REPLY (half of the body)
    hub.fail("commit", lambda: repo.commit({"theirs": b"1"}))     # runs first; the request then goes on
    hub.faults.clear()

What the real Hub also does:

    hub.licences.add("new-1.0")         # the ids that a card may have
    hub.start_cdn()                     # large files are then redirected to another origin, the route "cdn"
    hub.moved["lab/old"] = "lab/runs"   # a renamed repo redirects
    repo.squash()                       # main becomes one commit, with all its files
    repo.gated = True; repo.accepted.add(READ_TOKEN)
    hub.create("lab/site", "space", private=True).protected = True      # a Space starts with three files
    token = hub.issue_token(); hub.expire_tokens()      # HF_OIDC_RESOURCE and HF_OIDC_ID_TOKEN get such tokens too

HF_TOKEN may be set to READ_TOKEN, or to anything else for a bad token. The fixture shortens hubpub's retries.

For scripts, `python -m tests.loopback [FOLDER]` prints its URL and serves until it is stopped, and
`environment(url)` gives the variables for its clients. `with Hub(folder) as hub:` serves from a thread.
"""

from tests.loopback.routes import READ_TOKEN, WRITE_TOKEN
from tests.loopback.server import CUT_REPLY, DROP, LOSE_REPLY, STALL, Hub, environment

__all__ = ["CUT_REPLY", "DROP", "LOSE_REPLY", "READ_TOKEN", "STALL", "WRITE_TOKEN", "Hub", "environment"]
