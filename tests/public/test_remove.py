"""`hubpub remove` and `hubpub show`."""

import shutil

import pytest

import hubpub
from hubpub import InputError
from tests import DATA, check_dataset
from tests.checkpoints.models import RUN_A, RUN_B, copy, edit_json, read
from tests.folders import contents, write
from tests.sync.jobs import statuses, table

SEEDS = ("beta0-seed1", "beta0.04-seed2")


@pytest.fixture
def config(tmp_path):
    for name in SEEDS:
        copy(DATA / "ablation" / name, tmp_path / "outputs" / name)
    path = write(tmp_path / "hubpub.toml", table("generations", replace=True) + table("checkpoints", replace=True))
    assert hubpub.sync(path).exit_code == 0
    return path


def test_a_removed_run_leaves_no_trace_and_stays_out_until_it_is_named(config, tmp_path):
    out, run = tmp_path / "generations", tmp_path / "outputs" / SEEDS[1]
    before = contents(out)
    assert hubpub.remove(SEEDS[1], to_dir=out, dry_run=True).deleted and contents(out) == before
    hubpub.remove(SEEDS[1], to_dir=out)
    hubpub.push_generations(tmp_path / "outputs" / SEEDS[0], to_dir=tmp_path / "alone")
    records = {"hubpub_index.json": b"", "hubpub_rules.json": b""}
    assert contents(out) | records == contents(tmp_path / "alone") | records
    assert hubpub.verify(out).ok and not hubpub.remove(SEEDS[1], to_dir=out).changed
    assert statuses(result := hubpub.sync(config))[SEEDS[1]] == "skipped" and not result.changed
    assert "stays out" in " ".join(hubpub.push_generations(tmp_path / "outputs", to_dir=out, replace=True).notes)
    with pytest.raises(InputError, match="--replace"):
        hubpub.push_generations(run, to_dir=out)
    hubpub.push_generations(run, to_dir=out, replace=True)
    assert contents(out) == before


def test_a_removed_checkpoint_stays_out_until_it_is_named(config, tmp_path):
    out, step = tmp_path / "checkpoints", tmp_path / "outputs" / SEEDS[0] / "checkpoint-8"
    before = contents(out)
    hubpub.remove(f"{SEEDS[0]}@8", to_dir=out)
    assert not (out / SEEDS[0] / "global_step_8").exists() and hubpub.verify(out).ok
    assert read(out / "MANIFEST.json")["checkpoint_count"] == 3
    assert f"{SEEDS[0]}/global_step_8" not in (out / "README.md").read_text()
    assert statuses(result := hubpub.sync(config))[f"{SEEDS[0]}@8"] == "skipped" and not result.changed
    assert not hubpub.push_checkpoint(tmp_path / "outputs", to_dir=out, replace=True).changed
    with pytest.raises(InputError, match="--replace"):
        hubpub.push_checkpoint(step, to_dir=out)
    hubpub.push_checkpoint(step, to_dir=out, replace=True)
    assert contents(out) == before


def test_removing_everything_and_later_steps_of_a_removed_run(config, tmp_path):
    for kind in ("generations", "checkpoints"):
        hubpub.remove(SEEDS, to_dir=tmp_path / kind)
        assert hubpub.verify(tmp_path / kind).ok and not list((tmp_path / kind).rglob("*.p*"))
        shown = hubpub.show(tmp_path / kind)
        assert SEEDS[0] in (shown.removed_runs if kind == "generations" else shown.removed_checkpoints)
    later = copy(tmp_path / "outputs" / SEEDS[0] / "checkpoint-16", tmp_path / "outputs" / SEEDS[0] / "checkpoint-24")
    edit_json(later / "trainer_state.json", global_step=24)
    assert set(statuses(hubpub.sync(config)).values()) == {"skipped"}
    copy(RUN_A, tmp_path / "outputs/new")
    assert hubpub.sync(config).changed and not list(check_dataset.problems(tmp_path / "generations"))


def test_removing_a_parent_or_a_child_leaves_true_chains(tmp_path):
    for name, steps in (("run-a", 9), ("run-b", 1)):
        hubpub.push_generations([RUN_A, RUN_B], to_dir=(out := tmp_path / name))
        notes = hubpub.remove(name, to_dir=out).notes
        rows = list(hubpub.read_rows(out, "chain_metrics"))
        assert name not in {row["run_id"] for row in rows} and rows[0]["global_step"] == steps
        assert hubpub.verify(out).ok and ("keeps only its own rows" in notes[0]) == (name == "run-a")


def test_on_the_hub(cli, hub):
    hubpub.push_generations([RUN_A, RUN_B], repo_id="lab/both")
    hubpub.push_checkpoint([RUN_A, RUN_B], repo_id="lab/both")
    assert "--repo-type" in cli("remove", "run-b", "--repo-id", "lab/both").err
    assert "Did you mean `run-a@" in cli("remove", "run-a@5", "--repo-id", "lab/both").err
    done = cli("remove", "run-b", "--repo-id", "lab/both", "--repo-type", "dataset")
    assert "history still holds" in done.err and "super_squash_history('lab/both', repo_type='dataset')" in done.err
    assert cli("remove", "run-a@4", "--repo-id", "lab/both", "--json").json["repo_type"] == "model"
    assert [len(repo.pushes()) for repo in hub.repos.values()] == [2, 2] and hubpub.verify(repo_id="lab/both").ok
    hub.forget_requests()
    shown = cli("show", "--repo-id", "lab/both", "--json").json
    assert [run["run_id"] for run in shown["runs"]] == ["run-a"]
    assert [one["step"] for one in shown["checkpoints"]] == [8, 12, 16]
    assert not [one for one in hub.requests if one.path.endswith((".parquet", ".safetensors"))]


def test_show_has_the_scores_and_the_settings_that_differ(cli, config, tmp_path):
    header, _, second = (line.split() for line in cli("show", tmp_path / "generations").out.splitlines())
    assert header[-2:] == ["beta", "seed"] and second[0] == SEEDS[1] and second[-2:] == ["0.04", "2"]
    assert "0.5331" in second and "0.5331" in cli("show", tmp_path / "checkpoints").out
    assert cli("show", tmp_path / "outputs").code == cli("show", tmp_path / "absent").code == 2


def test_show_and_remove_take_the_repos_of_hubpub_0_1(tmp_path):
    out = copy(DATA / "format-1/dataset", tmp_path / "old")
    first, *others = (run.run_id for run in hubpub.show(out).runs)
    hubpub.remove(first, to_dir=out)
    assert [run.run_id for run in hubpub.show(out).runs] == others and hubpub.verify(out).ok


def test_the_same_weights_at_the_root_get_a_note(tmp_path):
    hubpub.push_checkpoint(RUN_A, to_dir=tmp_path)
    hubpub.push_checkpoint(RUN_A, to_dir=tmp_path, steps="last", layout="root")
    assert "root" not in hubpub.remove("run-a/global_step_4", to_dir=tmp_path).notes[0]
    assert "root has the same weights" in hubpub.remove("run-a@8", to_dir=tmp_path).notes[0]
    assert hubpub.verify(tmp_path).ok


def test_a_removed_parents_rows_do_not_come_back_with_its_child(cli, tmp_path, monkeypatch):
    runs, out = tmp_path / "outputs", tmp_path / "out"
    for run in (RUN_A, RUN_B):
        # Without events and completions, only the parent shows which rows the child copied.
        shutil.copytree(run, runs / run.name, ignore=shutil.ignore_patterns("runs", "completions"))
    hubpub.push_generations(runs, to_dir=out)
    assert "Removed run-a (" in cli("remove", "run-a", "--to-dir", out).out
    monkeypatch.setenv("HUBPUB_CACHE", str(tmp_path / "another machine"))
    assert not hubpub.push_generations(runs, to_dir=out).changed
    assert hubpub.show(out).runs[0].first_step == 9
