import os
import shutil

import pytest

import hubpub
from hubpub.commands.sync import prepare
from tests.checkpoints.models import TOKEN
from tests.sync.jobs import python, statuses, table


def calls(home):
    return (home / "calls.txt").read_text().splitlines()


def test_each_complete_checkpoint_is_prepared_once(cli, config, verl, home):
    actors = verl(10, 20, 30, run="a b; $(touch x) {target}")
    (actors[0].parent / "reward_state.json").write_text("{}")
    (actors[0].parents[1] / "latest_checkpointed_iteration.txt").write_text("20")
    path = config(table("checkpoints", prepare=python("print('chatter'); merge()"), replace=True))
    assert cli("sync", path, "--dry-run").code == 0 and not (home / "calls.txt").exists()
    done = cli("sync", path, "--json")
    assert [item["status"] for item in done.json["items"]] == ["published", "published", "skipped"]
    assert len(done.json["targets"]) == 1 and "chatter" not in done.out
    shutil.rmtree(os.environ["HUBPUB_CACHE"])
    assert not hubpub.sync(path).changed and calls(home) == list(map(str, actors[:2]))
    assert hubpub.verify(home / "checkpoints").ok and any(home.glob("checkpoints/*/global_step_10/reward_state.json"))


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("print('early\\n' + 'x\\n' * 99 + os.environ['LEAK']); sys.exit('out of --dtype')", "code 1"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("pass", "wrote no safetensors"),
    ],
)
def test_a_failure_is_reported_with_its_tail_and_spares_the_rest(sync, verl, monkeypatch, code, said):
    monkeypatch.setenv("LEAK", TOKEN)
    verl(10, 20)
    result = sync(table("checkpoints", prepare=python(f"if 'step_20' in source: merge(); sys.exit()\n{code}")))
    reason = result.items[0].reason
    assert statuses(result) == {"verl@10": "failed", "verl@20": "published"} and result.exit_code == 2
    assert said in reason and TOKEN not in reason and "\n    early" not in reason
    assert ("\n    out of --dtype" in reason) == (said == "code 1")


def test_a_missing_program_and_a_missing_prepare_name_the_next_step(sync, verl):
    verl(10)
    assert (
        "cannot start ./absent"
        in sync(table("checkpoints", prepare=["./absent", "{source}", "{target}"])).items[0].reason
    )
    assert "verl.model_merger" in sync(table("checkpoints")).items[0].reason


def test_weights_of_an_unknown_format_are_prepared_when_the_trainer_is_done(sync, outputs):
    for step in (1, 2):
        (outputs / f"run/checkpoint-{step}").mkdir(parents=True)
        (outputs / f"run/checkpoint-{step}/weights.own").write_text("raw")
    (outputs / "run/checkpoint-1/trainer_state.json").write_text('{"global_step": 1}')
    assert statuses(sync(table("checkpoints", prepare=python("merge()")))) == {"run@1": "published", "run@2": "skipped"}


def test_prepared_weights_are_committed_and_cleared_before_they_pile_up(sync, verl, home, monkeypatch):
    monkeypatch.setattr(prepare, "MOST_HELD_BYTES", 400_000)
    verl(1, 2, 3, 4, 5)
    count = "import glob; print(len(glob.glob(target + '/../*-prepared')), file=open('held.txt', 'a')); merge()"
    result = sync(table("checkpoints", prepare=python(count)))
    assert set(statuses(result).values()) == {"published"} and len(result.targets) == 3
    assert (home / "held.txt").read_text().split() == ["1", "2", "1", "2", "1"]


def test_a_checkpoint_that_was_found_half_rotated_and_then_went_is_skipped(sync, verl):
    verl(10)
    (actor,) = verl(10, run="z")
    (actor / "model_world_size_1_rank_0.pt").unlink()
    result = sync(table("checkpoints", prepare=python(f"shutil.rmtree({str(actor)!r}); merge()")))
    assert statuses(result) == {"verl@10": "published", "z@10": "skipped"}
