"""`hubpub release --space`."""

import pytest

import hubpub
from hubpub.errors import InputError, TargetError
from hubpub.render.card import Card
from tests import DATA
from tests.loopback import LOSE_REPLY

pytestmark = pytest.mark.usefixtures("no_figures")
RUN, OTHER = DATA / "ablation/beta0-seed1", DATA / "ablation/beta0-seed2"
SITE = {"dataset": "lab/runs", "space": "lab/site"}
LINK = b"(https://huggingface.co/spaces/lab/site)"


@pytest.fixture
def runs(hub):
    hubpub.push_generations(RUN, repo_id="lab/runs", public=True)
    return hub.repo("lab/runs")


@pytest.fixture
def model(hub):
    hubpub.push_checkpoint(RUN / "checkpoint-8", repo_id="lab/model")
    return hub.repo("lab/model")


def state(hub):
    return {key: (dict(repo.branches), dict(repo.tags)) for key, repo in hub.repos.items()}


def shows(space, run, revision="main"):
    data = (path for path in space.files(revision) if path.endswith(".json"))
    return any(run.name.encode() in space.read(path, revision) for path in data)


def test_a_release_with_a_space(cli, any_hub, runs, model):
    command = ["release", "v1", "--dataset", "lab/runs", "--model", "lab/model", "--space", "lab/site"]
    before = state(any_hub)
    assert "lab/site (public space): would be tagged" in cli(*command, "--dry-run").out and state(any_hub) == before
    done, space = cli(*command), any_hub.repo("lab/site")
    assert done.code == 0 and space.at("v1").id in done.out and "got there first" not in done.err
    assert not space.private and space.pushes() == [space.at("v1")] and "style.css" not in space.files()
    card = Card.parse(space.read("README.md"))
    assert (card.metadata["sdk"], card.metadata["datasets"]) == ("static", ["lab/runs"]) and shows(space, RUN)
    assert "configuration reference" not in card.body and b"Welcome" not in space.read("index.html")
    assert all(repo.read("README.md", "v1").count(LINK) == 1 for repo in (runs, model))
    assert all(hubpub.verify(repo_id=repo.id, revision="v1").ok for repo in (runs, model))
    assert {finding.kind for finding in hubpub.doctor(repo_id="lab/runs").findings} <= {"statistics"}
    before = state(any_hub)
    assert cli(*command, "--json").json["space"]["status"] == "already tagged" and state(any_hub) == before


def test_the_links_outlive_pushes_and_releases(hub, runs, model):
    hubpub.release("v1", **SITE, model="lab/model")
    hubpub.push_generations(OTHER, repo_id="lab/runs")
    hubpub.push_checkpoint(RUN / "checkpoint-16", repo_id="lab/model", replace=True)
    hubpub.release("v2", dataset="lab/runs", model="lab/model")
    hubpub.release("v3", dataset="lab/runs", model="lab/model", space="lab/second")
    for repo in (runs, model):
        assert repo.read("README.md").count(LINK) == 1 and b"/spaces/lab/second)" in repo.read("README.md")
    notes = " ".join(hubpub.remove(OTHER.name, repo_id="lab/runs").notes)
    assert "The Space lab/site still has" in notes and "The Space lab/second still has" in notes


@pytest.mark.parametrize("access", ["private", "gated"])
def test_it_is_no_more_public_than_the_dataset(cli, hub, runs, access, monkeypatch):
    setattr(runs, access, True)
    runs.accepted.update(hub.tokens)
    hub.create("lab/open", "space")
    hub.create("lab/protected", "space", private=True).protected = True
    before = state(hub)
    for name in ("lab/open", "lab/protected"):
        done = cli("release", "v1", "--dataset", "lab/runs", "--space", name)
        assert done.code == 2 and "open to anyone" in done.err and state(hub) == before
    assert hubpub.release("v1", **SITE).space.visibility == "private" and hub.repo("lab/site").private


def test_a_public_space_that_appears_meanwhile_gets_nothing(hub, runs):
    runs.private = True
    hub.fail("create", lambda: hub.create("lab/site", "space"))
    with pytest.raises(InputError, match="open to anyone"):
        hubpub.release("v1", **SITE)
    assert not hub.repo("lab/site").pushes()


def test_a_private_space_of_a_public_dataset_stays_private(hub, runs):
    space = hub.create("lab/site", "space", {"README.md": b"Our notes.\n"}, private=True)
    result = hubpub.release("v1", **SITE)
    assert space.private and result.space.visibility == "private" and "--public" not in " ".join(result.notes)
    assert b"Our notes." in space.read("README.md") and b"sdk: static" in space.read("README.md")


def test_what_is_refused_changes_nothing(hub, runs):
    hub.create("lab/app", "space", {"app.py": b"print()"})
    hubpub.push_generations(OTHER, repo_id="lab/others", public=True)
    hubpub.release("v0", dataset="lab/others", space="lab/taken")
    hubpub.release("v1", **SITE)
    del runs.tags["v1"]
    before = state(hub)
    refusals = {"lab/app": "app.py", "lab/taken": "another dataset", "lab/site": "other data", "x": "not a repo id"}
    for name, said in refusals.items():
        with pytest.raises(InputError, match=said):
            hubpub.release("v1", dataset="lab/runs", space=name)
    with pytest.raises(InputError, match="Give --dataset"):
        hubpub.release("v1", model="lab/model", space="lab/site")
    assert state(hub) == before


@pytest.mark.parametrize(("route", "skip"), [("tag", 0), ("create", 0), ("commit", 1), ("tag", 1)])
def test_an_interrupted_release_finishes_with_the_tagged_data(hub, runs, route, skip):
    hub.fail(route, 403, skip=skip)
    with pytest.raises(TargetError, match="again"):
        hubpub.release("v1", **SITE)
    if runs.tags:
        hubpub.push_generations(OTHER, repo_id="lab/runs")
    assert hubpub.release("v1", **SITE).space.status == "tagged"
    space = hub.repo("lab/site")
    assert space.pushes() == [space.at("v1")] and shows(space, RUN) and not shows(space, OTHER)


@pytest.mark.parametrize(("route", "skip"), [("create", 0), ("commit", 1), ("tag", 1)])
def test_a_lost_reply(hub, runs, route, skip):
    hub.fail(route, LOSE_REPLY, skip=skip)
    hubpub.release("v1", **SITE)
    assert hub.repo("lab/site").pushes() == [hub.repo("lab/site").at("v1")]


@pytest.mark.parametrize("first_space", ["lab/site", None])
def test_an_older_tag_leaves_the_newer_site(hub, runs, first_space):
    hubpub.release("v1", dataset="lab/runs", space=first_space)
    hubpub.push_generations(OTHER, repo_id="lab/runs")
    hubpub.release("v2", **SITE)
    hubpub.release("v1", **SITE)
    space = hub.repo("lab/site")
    assert space.at() is space.at("v2") and shows(space, OTHER)
    assert shows(space, RUN, "v1") and not shows(space, OTHER, "v1")


def test_a_space_can_be_added_to_earlier_releases(hub, runs, model):
    for tag in ("v1", "v2", "v3"):
        hubpub.release(tag, dataset="lab/runs", model="lab/model")
    tags = dict(runs.tags)
    for tag in ("v1", "v2"):
        hubpub.release(tag, **SITE, model="lab/model")
        assert hub.repo("lab/site").at() is hub.repo("lab/site").at(tag)
    assert runs.tags == tags and all(LINK in repo.read("README.md") for repo in (runs, model))
    assert hubpub.verify(repo_id="lab/runs").ok and hubpub.verify(repo_id="lab/model").ok
    assert "The Space lab/site still has" in " ".join(hubpub.remove(RUN.name, repo_id="lab/runs").notes)


@pytest.mark.parametrize("flags", [["--drop-column", "answer_key"], [RUN, "--metrics-only", "--replace"]])
def test_what_is_dropped_is_in_the_old_space_and_reaches_no_new_one(cli, hub, runs, flags):
    hubpub.release("v1", **SITE)
    runs.commit({"README.md": None})
    assert cli("push-generations", *flags, "--repo-id", "lab/runs").err.count("The Space lab/site still has") == 1
    before = state(hub)
    with pytest.raises(InputError, match="publish that again"):
        hubpub.release("v1", dataset="lab/runs", space="lab/second")
    assert state(hub) == before
