import subprocess
import sys
from pathlib import Path

import pytest

from hubpub.errors import InputError
from hubpub.sources.find import find_sources
from hubpub.sources.registry import formats
from tests import DATA
from tests.folders import write, write_lines
from tests.sources.logs import Read, Trainer, write_events

ROW = {"step": 1, "reward": 0.5}


def found(*paths, format=None):
    return sorted((source.name, source.format) for source in find_sources(paths, format))


def test_a_nested_and_mixed_tree(tmp_path):
    Trainer(tmp_path / "runs/final").train(4)
    write_events(tmp_path / "runs/final/logs/extra/events.out.tfevents.9", [(1, {"gpu/a": 1, "gpu/b": 2})])
    Trainer(tmp_path / "a/b/just-started", completions=False).train(2)
    write_lines(Trainer(tmp_path / "plain", completions=False).train(4).folder / "metrics.jsonl", [ROW])
    write_lines(tmp_path / "swift/v0-20260101-000000/logging.jsonl", [{"global_step/max_steps": "1/2"}])
    write_events(tmp_path / "other/events.out.tfevents.1", [(1, {"charts/return": 1, "charts/length": 2})])
    write_lines(tmp_path / "published/runs/x/metrics.jsonl", [ROW])
    write(tmp_path / "published/hubpub_index.json", "{}")
    write_lines(tmp_path / "data/0.jsonl", [{"input": "a", "output": "b"}])
    write_lines(tmp_path / "chatbot/logging.jsonl", [{"user": "hi"}])
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "a/self").symlink_to("self")
    (tmp_path / "latest").symlink_to("plain")
    assert found(tmp_path) == [
        ("final", "trl"),
        ("just-started", "trl"),
        ("other", "tensorboard"),
        ("plain", "plain"),
        ("v0-20260101-000000", "ms-swift"),
    ]


def test_a_run_reached_twice_is_one_run(tmp_path, monkeypatch):
    trainer = Trainer(tmp_path / "run").train(4)
    monkeypatch.chdir(trainer.checkpoint(4))
    read = Read(Path("trainer_state.json"), Path(".."), tmp_path)
    assert (read.source.name, read.run.partial, len(read.metrics), len(read.generations)) == ("run", False, 4, 16)


@pytest.mark.parametrize("part", ["checkpoint-4", "checkpoint-4/trainer_state.json", "completions", "runs"])
def test_a_part_of_a_run_is_named_after_the_run(part):
    read = Read(DATA / "trl/trl-chain/run-a" / part)
    assert (read.source.name, read.source.format, read.run.partial) == ("run-a", "trl", True)


def test_format_overrides_what_is_found(tmp_path):
    write_lines(Trainer(tmp_path / "run").train(4).folder / "metrics.jsonl", [ROW])
    assert found(tmp_path, format="trl") == [("run", "trl")]
    with pytest.raises(InputError, match=", ".join(formats())):
        found(tmp_path, format="TRL2")


def test_an_unknown_folder_lists_what_was_looked_for(tmp_path):
    write(tmp_path / "notes.txt", "nothing")
    with pytest.raises(InputError, match=r"(?s)metrics\.jsonl.*logging\.jsonl.*trainer_state\.json.*rollout_data"):
        found(tmp_path)
    assert find_sources([tmp_path], allow_none=True) == []


def test_side_files_count_beside_a_trainers_files(tmp_path):
    trainer = Trainer(tmp_path).train(12)
    write(tmp_path / "lineage.json", '{"run_id": "mine", "parent_run_id": "theirs", "base_model": "/mnt/x/qwen"}')
    write(tmp_path / "run_summary.json", '{"gpus": 8}')
    newest = [write(trainer.checkpoint(step) / "reward_state.json", f'{{"at": {step}}}') for step in (8, 12)][-1]
    read = Read(tmp_path)
    assert (read.run.lineage.run_id, read.run.lineage.parent_run_id, read.run.source_model) == (
        "mine",
        "theirs",
        "/mnt/x/qwen",
    )
    assert (read.run.summary, read.run.reward_state) == ({"gpus": 8}, {"at": 12}) and newest in read.source.files


def test_finding_imports_nothing_heavy():
    script = (
        "import sys, pathlib; from hubpub.sources.find import find_sources;"
        "assert find_sources([pathlib.Path(sys.argv[1])]);"
        "print([name for name in ('pyarrow', 'numpy', 'tensorboard', 'google.protobuf') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, DATA / "trl"], text=True).strip() == "[]"
