import json
import re
import shutil
import subprocess
from collections import Counter

import pytest

import hubpub
from hubpub import InputError, TargetError, push_checkpoint, remove, show, verify
from hubpub.models.branch_content import branch_name
from hubpub.render.card import Card
from tests.checkpoints.models import BASE, RUN_A, RUN_B, SHARDED, TRL, copy, edit_json
from tests.loopback import DROP, LOSE_REPLY
from tests.public.test_rules import ABLATION
from tests.sync.jobs import table

REPO = "lab/model"
FOUR, EIGHT = "run-a-step-4", "run-a-step-8"
STEP_4, STEP_8 = RUN_A / "checkpoint-4", RUN_A / "checkpoint-8"
WEIGHTS, MANIFEST = "model.safetensors", "release_manifest.json"
slow = pytest.mark.slow


def push(source=RUN_A, **flags):
    return push_checkpoint(source, repo_id=REPO, **flags)


def heads(hub):
    return {name: commit.id for name, commit in hub.repo(REPO).branches.items()}


def changed(result):
    return {branch.name: branch.status for branch in result.branches}


def problems(**flags):
    return {problem.path: problem.kind for problem in verify(repo_id=REPO, **flags).problems}


def moved_weights(hub):
    return hub.uploaded_bytes or any(".safetensors" in path for path in hub.downloads())


def assert_copies(hub, *names):
    """These are all the branches, and each is its folder on main with a card."""
    repo = hub.repo(REPO)
    assert repo.branches.keys() == {"main", *names}
    for name in names:
        folder = "{}/global_step_{}/".format(*name.rsplit("-step-", 1))
        files = {path.removeprefix(folder): file for path, file in repo.at().files.items() if path.startswith(folder)}
        held = repo.at(name).files
        assert {path: held[path] for path in held.keys() - {"README.md", ".gitattributes"}} == files
        assert json.loads(repo.read(MANIFEST, name))["branch"] == name


def watch(hub):
    """Before every request, note each step's branch that has weights other than those of its step."""
    wrong = []

    def look():
        repo = hub.repos.get(("model", REPO))
        for name, commit in list(repo.branches.items()) if repo else ():
            if "-step-" in name:
                own = (RUN_A / f"checkpoint-{name.rpartition('-')[2]}" / WEIGHTS).read_bytes()
                weights = [path for path in commit.files if path.endswith(".safetensors")]
                wrong.extend((name, path) for path in weights if path != WEIGHTS or repo.read(path, commit) != own)

    hub.fail("*", look, times=None)
    return wrong


@pytest.fixture
def repo(hub):
    push(branches=True)
    hub.forget_requests()
    return hub.repo(REPO)


@pytest.fixture
def sync(tmp_path):
    def run(dry_run=False, **keys):
        (tmp_path / "sync.toml").write_text(table("checkpoints", repo_id=REPO, **keys))
        return hubpub.sync(tmp_path / "sync.toml", dry_run=dry_run)

    return run


@slow
def test_each_step_gets_a_branch_and_the_same_push_changes_nothing(cli, hub):
    command = ("push-checkpoint", RUN_A, "--repo-id", REPO, "--branches", "--license", "mit")
    done = cli(*command, "--json").json
    assert [one["branch"] for one in done["checkpoints"]] == [FOUR, EIGHT]
    assert done["branches"][0] == {"name": FOUR, "path": "run-a/global_step_4", "status": "created"}
    assert_copies(hub, FOUR, EIGHT)
    assert hub.repo(REPO).read(WEIGHTS, FOUR) == (STEP_4 / WEIGHTS).read_bytes()
    metadata = Card.parse(hub.repo(REPO).read("README.md", FOUR)).metadata
    assert metadata.items() >= {"license": "mit", "pipeline_tag": "text-generation"}.items()
    before = heads(hub)
    again = cli(*command)
    assert heads(hub) == before and f"branch {EIGHT}" in again.out and "Nothing to change" in again.out
    assert FOUR in cli("show", "--repo-id", REPO).out


@slow
def test_published_checkpoints_get_branches_without_a_transfer(any_hub):
    push()
    any_hub.forget_requests()
    before = heads(any_hub)
    assert changed(push(branches=True, dry_run=True)) == {FOUR: "created", EIGHT: "created"}
    assert heads(any_hub) == before
    push(branches=True)
    assert_copies(any_hub, FOUR, EIGHT)
    assert not problems() and not problems(revision=FOUR) and not moved_weights(any_hub)


@slow
def test_a_dry_run_creates_no_repo(cli, hub):
    done = cli("push-checkpoint", RUN_A, "--repo-id", REPO, "--branches", "--dry-run")
    assert f"created the branch {FOUR}" in done.out and "Dry run" in done.out and not hub.repos


@slow
@pytest.mark.torch
def test_transformers_loads_a_step_by_its_branch(hub):
    from safetensors.torch import load_file
    from transformers import AutoModelForCausalLM, AutoTokenizer

    push(SHARDED)
    push(branches=True)
    AutoTokenizer.from_pretrained(REPO, revision=FOUR)
    loaded = AutoModelForCausalLM.from_pretrained(REPO, revision=FOUR).state_dict()
    assert all(loaded[name].equal(value) for name, value in load_file(STEP_4 / WEIGHTS).items())


@slow
def test_a_single_checkpoint_goes_to_the_collection(hub):
    assert push(STEP_4, branches=True).checkpoints[0].path == "run-a/global_step_4"
    push(STEP_8)
    assert_copies(hub, FOUR)
    assert [one.branch for one in show(repo_id=REPO).checkpoints] == [FOUR, None]


@slow
def test_an_adapters_card_names_its_base_and_links_to_mains_licence(hub):
    licence = {"license_name": "acme", "license_link": "LICENSE"}
    push(TRL / "trl-lora/checkpoint-4", branches=True, base_model="lab/base", **licence)
    metadata = Card.parse(hub.repo(REPO).read("README.md", "trl-lora-step-4")).metadata
    assert metadata.items() >= {"library_name": "peft", "base_model": "lab/base", "license_name": "acme"}.items()
    assert metadata["license_link"] == f"{hub.url}/{REPO}/resolve/main/LICENSE"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"to_dir": "out"}, "needs --repo-id"),
        ({"repo_id": REPO, "layout": "root"}, "--layout root"),
        ({"repo_id": REPO, "revision": "next"}, "--revision"),
        ({"repo_id": REPO, "tag": FOUR}, "--tag"),
    ],
)
def test_flags_that_cannot_go_with_branches(hub, flags, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=words):
        push_checkpoint(STEP_4, branches=True, **flags)
    assert not hub.repos and not list(tmp_path.iterdir())


@slow
def test_any_run_has_a_valid_name_of_its_own(hub):
    runs = [
        "a b",
        "a-b",
        "a_b",
        "a..b",
        "a~b",
        "-a",
        "a.lock",
        "a@{b}",
        "lr=1e-5",
        "试验",
        "实验",
        "a-step-1",
        "[" * 200,
    ]
    runs.append(branch_name("a b/global_step_4").removesuffix("-step-4"))
    names = {branch_name(f"{run}/global_step_4") for run in runs}
    assert len(names) == len(runs) and {"a-b-step-4", "lr=1e-5-step-4"} <= names
    for name in names:
        assert name.endswith("-step-4") and not name.startswith("-")
        assert subprocess.run(["git", "check-ref-format", f"refs/heads/{name}"], check=False).returncode == 0
    name = push(STEP_4, run_id="my <run>: #1", branches=True).checkpoints[0].branch
    assert re.fullmatch(r"my-run-1--\w{10}-step-4", name) and not problems(revision=name)


@slow
@pytest.mark.parametrize("kind", ["branches", "tags"])
@pytest.mark.parametrize("is_blank", [False, True])
def test_a_name_that_is_taken_is_refused_before_any_commit(hub, kind, is_blank):
    push(BASE)
    repo = hub.repo(REPO)
    getattr(repo, kind)[EIGHT] = repo.initial if is_blank else repo.at()
    before = heads(hub)
    with pytest.raises(InputError, match=f"{EIGHT} that hubpub did not make"):
        push(branches=True)
    assert heads(hub) == before


@slow
def test_someone_elses_branch_under_a_recorded_name_stays(hub, repo):
    theirs = repo.branches[FOUR] = repo.at()
    with pytest.raises(InputError, match="did not make"):
        push()
    assert any("did not make" in note for note in push(RUN_B).notes)
    remove("run-a", repo_id=REPO)
    assert repo.branches.keys() == {"main", FOUR} and repo.branches[FOUR] is theirs


@slow
def test_a_branch_made_by_another_during_the_push_stays(hub):
    hub.fail("branch", lambda: hub.repo(REPO).commit({"theirs.txt": b"1"}, FOUR))
    with pytest.raises(InputError, match="did not make"):
        push(branches=True)
    assert hub.repo(REPO).files(FOUR) == ["theirs.txt"] and WEIGHTS in hub.repo(REPO).files(EIGHT)


@slow
def test_a_branch_follows_its_checkpoint_without_the_flag(hub, repo, tmp_path):
    source = copy(SHARDED, tmp_path / "other")
    flags = {"run_id": "run-a", "step": 4}
    assert changed(push(source, replace=True, dry_run=True, **flags)) == {FOUR: "updated"}
    assert changed(push(source, replace=True, **flags)) == {FOUR: "updated"}
    assert WEIGHTS not in repo.files(FOUR)
    edit_json(source / "generation_config.json", top_k=7)
    push(source, **flags)
    assert json.loads(repo.read("generation_config.json", FOUR))["top_k"] == 7
    assert_copies(hub, FOUR, EIGHT)


@slow
def test_settings_that_another_push_withholds_leave_the_branch(hub):
    name = push(ABLATION / "beta0-seed2", branches=True).checkpoints[0].branch
    assert json.loads(hub.repo(REPO).read(MANIFEST, name))["training"]["hyperparameters"]
    assert changed(push(STEP_4, no_hyperparameters=True))[name] == "updated"
    assert "hyperparameters" not in json.loads(hub.repo(REPO).read(MANIFEST, name))["training"]


@slow
def test_other_revisions_leave_the_branches_alone(hub, repo):
    before = heads(hub)
    result = push(SHARDED, run_id="run-a", step=4, replace=True, revision="next")
    remove("run-a@8", repo_id=REPO, revision="next")
    assert result.checkpoints[0].branch is None and heads(hub).items() >= before.items()
    del repo.branches[EIGHT]
    for name in (FOUR, EIGHT):
        with pytest.raises(InputError, match="a checkpoint's branch"):
            push(BASE, revision=name, replace=True, layout="root")
    assert EIGHT not in repo.branches and heads(hub)[FOUR] == before[FOUR]


DAMAGE = {
    "deleted": (lambda repo: repo.branches.pop(FOUR), {FOUR: "missing"}),
    "blank": (lambda repo: repo.branches.update({FOUR: repo.initial}), {FOUR: "missing"}),
    "no weights": (lambda repo: repo.commit({WEIGHTS: None}, FOUR), {f"{FOUR}:{WEIGHTS}": "missing"}),
    "no manifest": (lambda repo: repo.commit({MANIFEST: None}, FOUR), {f"{FOUR}:{MANIFEST}": "missing"}),
    "config": (lambda repo: repo.commit({"config.json": b"{}"}, FOUR), {f"{FOUR}:config.json": "altered"}),
    "more weights": (lambda repo: repo.commit({"x/model.bin": b"1"}, FOUR), {f"{FOUR}:x/model.bin": "extra"}),
    "another step": (
        lambda repo: repo.branches.update({FOUR: repo.at(EIGHT)}),
        {f"{FOUR}:{WEIGHTS}": "altered", f"{FOUR}:{MANIFEST}": "altered"},
    ),
}


@slow
@pytest.mark.parametrize(("damage", "found"), DAMAGE.values(), ids=DAMAGE)
def test_verify_finds_a_damaged_branch_and_a_push_mends_it(cli, hub, repo, damage, found):
    damage(repo)
    assert problems() == found and cli("verify", "--repo-id", REPO).code == 1
    assert FOUR not in repo.branches or problems(revision=FOUR)
    main, result = repo.at(), push(STEP_8)
    assert result.changed and list(changed(result)) == [FOUR] and repo.at() is main
    assert_copies(hub, FOUR, EIGHT)
    assert not problems() and not moved_weights(hub)


@slow
def test_a_damaged_folder_on_main_is_not_copied(hub, repo):
    del repo.branches[FOUR]
    repo.commit({f"run-a/global_step_4/{WEIGHTS}": (STEP_8 / WEIGHTS).read_bytes()})
    assert any("was not copied" in note for note in push(STEP_8).notes) and FOUR not in repo.branches


@slow
def test_verify_on_an_old_tag_and_in_a_folder(hub, repo, tmp_path):
    push(tag="v1")
    push(SHARDED, run_id="run-a", step=4, replace=True)
    old = verify(repo_id=REPO, revision="v1")
    assert old.ok and FOUR in old.unchecked[-1] and EIGHT not in old.unchecked[-1]
    del repo.branches[EIGHT]
    assert problems(revision="v1") == {EIGHT: "missing"}
    folder = verify(repo.materialise(tmp_path / "main"))
    assert folder.ok and f"{FOUR}, {EIGHT}" in folder.unchecked[-1]
    assert verify(repo.materialise(tmp_path / "branch", FOUR)).ok


@slow
def test_remove_takes_the_branch(cli, hub, repo):
    assert changed(remove("run-a@4", repo_id=REPO, dry_run=True)) == {FOUR: "deleted"} and FOUR in repo.branches
    assert f"deleted the branch {FOUR}" in cli("remove", "run-a@4", "--repo-id", REPO).out
    push(branches=True)
    assert_copies(hub, EIGHT)
    remove("run-a", repo_id=REPO)
    assert_copies(hub)


@slow
def test_a_branch_that_a_killed_remove_left_follows_a_checkpoint_that_comes_back(hub, repo):
    hub.fail("delete_branch", 403)
    with pytest.raises(TargetError, match="The same command completes them"):
        remove("run-a@4", repo_id=REPO)
    push(SHARDED, run_id="run-a", step=4, replace=True)
    assert_copies(hub, FOUR, EIGHT)


@slow
def test_a_checkpoint_that_is_removed_during_its_copy_keeps_no_branch(hub):
    hub.fail("commit", lambda: remove("run-a@4", repo_id=REPO), skip=1)
    wrong = watch(hub)
    push(branches=True)
    assert_copies(hub, EIGHT)
    assert not wrong


@slow
def test_sync_completes_branches_and_an_idle_pass_is_cheap(hub, sync, tmp_path):
    runs = [copy(run, tmp_path / "outputs" / run.name) for run in (RUN_A, RUN_B)]
    names = [FOUR, EIGHT, "run-b-step-12", "run-b-step-16"]

    def idle_requests():
        hub.forget_requests()
        assert not sync().changed
        return len(hub.requests)

    assert not sync(paths="nothing/*", branches=True).exit_code and not hub.repos
    sync()
    without = idle_requests()
    assert f"Branches that would be created: {', '.join(names)}." in sync(branches=True, dry_run=True).notes
    assert list(changed(sync(branches=True))) == names and not moved_weights(hub)
    assert idle_requests() <= without + 3
    shutil.rmtree(runs[0])
    for name in (FOUR, names[-1]):
        del hub.repo(REPO).branches[name]
    result = sync()
    assert result.changed and changed(result) == {FOUR: "created", names[-1]: "created"}
    shutil.rmtree(runs[1])
    del hub.repo(REPO).branches[EIGHT]
    assert changed(sync(branches=True)) == {EIGHT: "created"}
    assert_copies(hub, *names)


@slow
def test_sync_fails_only_the_checkpoint_whose_name_is_taken(hub, sync, tmp_path):
    copy(RUN_A, tmp_path / "outputs/run-a")
    repo = hub.create(REPO, "model")
    repo.tags[FOUR] = repo.at()
    assert [item.status for item in sync(branches=True).items] == ["failed", "published"]
    assert_copies(hub, EIGHT)


@slow
def test_a_squashed_repo_is_emptied_once(hub):
    push(BASE)
    hub.repo(REPO).squash()
    wrong = watch(hub)
    push(STEP_4, branches=True)
    hub.forget_requests()
    push(STEP_8, branches=True)
    assert_copies(hub, FOUR, EIGHT)
    assert not wrong and len(hub.seen("branch")) == 1


def _new(hub):
    return lambda: push(STEP_4, branches=True), [FOUR]


def _squashed(hub):
    push(BASE)
    push(STEP_8, layout="collection")
    hub.repo(REPO).squash()
    return _new(hub)


def _relabelling(hub):
    push(STEP_4, branches=True)
    return lambda: push(STEP_4, label="early"), [FOUR]


def _removing(hub):
    push(branches=True)
    return lambda: remove("run-a@4", repo_id=REPO), [EIGHT]


@slow
@pytest.mark.parametrize("scene", [_new, _squashed, _relabelling, _removing])
@pytest.mark.parametrize("fault", ["kill", LOSE_REPLY])
def test_a_fault_at_any_write(hub, scene, fault, monkeypatch):
    """Killed, a command makes no more requests. A lost reply must not even fail it."""
    command, names = scene(hub)
    repo = hub.repos.get(("model", REPO))
    start = repo and dict(repo.branches)
    hub.forget_requests()
    command()
    # A kill after a read leaves what a kill before it does.
    writes = ("create", "commit", "branch", "delete_branch", "refs")
    routes = Counter(request.route for request in hub.requests if request.route in writes)
    for route, skip in [(route, skip) for route, times in routes.items() for skip in range(times)]:
        hub.faults.clear()
        if repo:
            repo.branches = dict(start)
        else:
            hub.repos.clear()
        hub.fail(route, DROP if fault == "kill" else fault, skip=skip, times=None if fault == "kill" else 1)
        wrong = watch(hub)
        if fault == "kill":
            with monkeypatch.context() as patch, pytest.raises(TargetError):
                patch.setenv("HUBPUB_RETRY_SECONDS", "0.001")
                command()
            del hub.faults[0]
        command()
        assert_copies(hub, *names)
        assert not wrong, (route, skip)


def test_a_release_needs_its_branches(hub):
    push(STEP_4, branches=True)
    del hub.repo(REPO).branches[FOUR]
    assert not hubpub.release("v1", model=REPO).ok and not hub.repo(REPO).tags
    push(STEP_4)
    assert hubpub.release("v1", model=REPO).ok and not problems(revision="v1")
