"""`hubpub release`, and the links between a dataset and its model."""

import shlex

import pytest

import hubpub
from hubpub.errors import InputError, TargetError
from hubpub.render.card import Card
from tests import DATA
from tests.folders import contents, write
from tests.generations.logs import completions
from tests.live.jobs import append
from tests.sync.jobs import table

pytestmark = pytest.mark.usefixtures("no_figures")
RUN = DATA / "ablation/beta0-seed1"
BOTH = {"dataset": "lab/runs", "model": "lab/model"}


def push_both():
    return [
        hubpub.push_generations(RUN, repo_id="lab/runs"),
        hubpub.push_checkpoint(RUN / "checkpoint-8", repo_id="lab/model"),
    ]


@pytest.fixture
def repos(hub):
    push_both()
    return hub.repo("lab/runs"), hub.repo("lab/model")


def test_a_release(cli, repos):
    flags = ["--dataset", "lab/runs", "--model", "lab/model", "--title", "50% of {GRPO", "--author", "Gödel, K"]
    assert cli("release", "v1", *flags, "--dry-run").code == 0 and not any(repo.tags for repo in repos)
    done = cli("release", "v1", *flags, "--arxiv", "https://arxiv.org/abs/2601.01234")
    for repo, other in zip(repos, ("huggingface.co/lab/model)", "huggingface.co/datasets/lab/runs)"), strict=True):
        card = repo.read("README.md", "v1").decode()
        assert other in card and "arxiv.org/abs/2601.01234" in card and repo.at("v1").id in done.out
        assert "/resolve/v1/" in card and "/resolve/main/" not in card
        assert r"title = {{50\% of \textbraceleft{}GRPO}}" in card and "author = {Gödel, K}" in done.out
    commands = [shlex.split(line)[1:] for line in done.out.splitlines() if line.startswith("  hubpub verify")]
    assert [cli(*command).code for command in commands] == [0, 0]
    assert not any(result.changed for result in push_both())
    assert [repo.status for repo in hubpub.release("v1", **BOTH).repos] == ["already tagged"] * 2
    assert [len(repo.pushes()) for repo in repos] == [2, 2]


@pytest.mark.parametrize(("route", "skip"), [("commit", 1), ("tag", 0), ("tag", 1)])
def test_it_can_be_run_again_after_a_failure(hub, repos, route, skip):
    hub.fail(route, 403, skip=skip)
    with pytest.raises(TargetError, match="again"):
        hubpub.release("v1", **BOTH, title="T")
    first = dict(repos[0].tags)
    if first:
        half = hubpub.verify(repo_id="lab/runs", revision="v1")
        assert not half.ok and half.problems[0].path == "lab/model (model)"
    result = hubpub.release("v1", **BOTH, title="T")
    assert all(result.bibtex in repo.read("README.md", "v1").decode() and len(repo.pushes()) == 2 for repo in repos)
    assert first.items() <= repos[0].tags.items() and hubpub.verify(repo_id="lab/runs", revision="v1").ok


def test_a_tag_is_never_moved(repos):
    hubpub.push_checkpoint(RUN / "checkpoint-8", repo_id="lab/model", tag="taken")
    with pytest.raises(InputError, match="never moves"):
        hubpub.release("taken", **BOTH)
    assert not repos[0].tags and len(repos[0].pushes()) == 1
    hubpub.release("v1", model="lab/model", title="One")
    with pytest.raises(InputError, match="another citation"):
        hubpub.release("v1", **BOTH, title="Two")
    hubpub.release("v2", model="lab/model", title="Two")
    assert [Card.parse(repos[1].read("README.md", tag)).body.count("{{One}}") for tag in ("v1", "v2")] == [1, 0]


def test_a_repo_that_fails_its_check_stops_both(cli, repos):
    repos[1].commit({"config.json": b"{}"})
    done = cli("release", "v1", "--dataset", "lab/runs", "--model", "lab/model")
    assert (done.code, "config.json" in done.out) == (1, True)
    assert not any(repo.tags for repo in repos) and len(repos[0].pushes()) == 1


def test_a_live_runs_files_are_merged(hub, tmp_path):
    config = write(tmp_path / "sync.toml", table("generations", repo_id="lab/runs"))
    for step in (1, 2):
        append(tmp_path / "outputs/run/generations.jsonl", completions([step], 2))
        hubpub.sync(config)
    assert "runs/run/generations-00001.parquet" in hub.repo("lab/runs").files()
    rows = list(hubpub.read_rows(repo_id="lab/runs"))
    hubpub.release("v1", dataset="lab/runs")
    assert [path for path in hub.repo("lab/runs").files("v1") if "generations" in path] == [
        "runs/run/generations.parquet"
    ]
    append(tmp_path / "outputs/run/generations.jsonl", completions([3], 2))
    assert hubpub.sync(config).exit_code == 0 and len(list(hubpub.read_rows(repo_id="lab/runs"))) == 6
    assert list(hubpub.read_rows(repo_id="lab/runs", revision="v1")) == rows
    assert hubpub.verify(repo_id="lab/runs", revision="v1").ok


def test_sync_links_both_and_verify_says_which_has_the_tag(cli, hub, tmp_path):
    tables = [table(kind, str(RUN), repo_id="lab/grpo") for kind in ("generations", "checkpoints")]
    config = write(tmp_path / "sync.toml", "\n".join(tables))
    done = cli("sync", config)
    dataset, model = (hub.repo("lab/grpo", kind) for kind in ("dataset", "model"))
    assert dataset.at().id in done.out and model.at().id in done.out
    assert b"(https://huggingface.co/lab/grpo)" in dataset.read("README.md")
    assert b"(https://huggingface.co/datasets/lab/grpo)" in model.read("README.md")
    assert not hubpub.sync(config).changed
    hubpub.release("v1", dataset="lab/grpo")
    assert "Only the dataset has the revision v1" in cli("verify", "--repo-id", "lab/grpo", "--revision", "v1").out


def test_the_repos_of_hubpub_0_1(hub):
    for name, kind in (("dataset", "dataset"), ("model", "model")):
        hub.create(f"lab/{name}", kind, contents(DATA / "format-1" / name))
    assert hubpub.release("v1", dataset="lab/dataset", model="lab/model").ok
    assert all(hubpub.verify(repo_id=f"lab/{name}", revision="v1").ok for name in ("dataset", "model"))


def test_a_released_dataset_takes_no_other_model_under_its_tag(hub, repos):
    hubpub.release("v1", **BOTH)
    hubpub.push_checkpoint(RUN / "checkpoint-16", repo_id="lab/other")
    with pytest.raises(InputError, match="with the model lab/model"):
        hubpub.release("v1", dataset="lab/runs", model="lab/other")
    assert not hub.repo("lab/other").tags
    hubpub.release("v2", dataset="lab/runs")
    assert "does not link to lab/model" in " ".join(hubpub.release("v2", **BOTH).notes)
