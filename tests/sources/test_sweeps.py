"""The logs of a sweep are found as they lie: each training is one run, and no training is two."""

import json
from pathlib import Path

import pytest

import hubpub
from hubpub.sources.find import find_sources
from tests import DATA
from tests.folders import write, write_lines
from tests.generations.trackers import verl_calls, write_wandb
from tests.sources.logs import Read, steps, write_events

SCORE = "critic/score/mean"
LINES = {
    "verl": lambda step, value: f"step:{step} - {SCORE}:{value} - actor/lr:1\n",
    "trl": lambda step, value: f"\r 10%|#| {step}/30 [00:01]\n{{'loss': {value}, 'epoch': {step / 30}}}\n",
    "slime": lambda step, value: f"rollout {step}: {{'rollout/raw_reward': {value}}}\n",
    "openrlhf": lambda step, value: f"Global step {step}: {{'reward': {value}}}\n",
}


def console(path, numbers, value, start_up="", trainer="verl"):
    return write(path, start_up + "\n" + "".join(LINES[trainer](step, value) for step in numbers))


def files_by_run(*paths):
    return {source.name: sorted(path.name for path in source.files) for source in find_sources(paths)}


def names(*paths):
    return [(source.name, list(source.other_names), source.named_after) for source in find_sources(paths)]


@pytest.mark.parametrize("trainer", LINES)
def test_sibling_console_logs(tmp_path, monkeypatch, trainer):
    monkeypatch.chdir(tmp_path)
    grpo = console(Path("job/grpo.log"), [1, 2], 0.25, trainer=trainer)
    (alone,) = find_sources([Path("job")])
    assert names(Path("job")) == [("job", ["grpo"], Path("job"))]
    ppo = console(Path("job/ppo.log"), [1, 2], 0.5, trainer=trainer)
    assert names(Path("job")) == [("grpo", ["job"], grpo), ("ppo", ["job"], ppo)]
    first, second = (source.launches() for source in find_sources([Path("job")]))
    assert alone.launches() == first != second


def test_a_folder_that_the_user_did_not_spell_gives_no_name(tmp_path, monkeypatch):
    console(tmp_path / "job/logs/train.log", [1], 0.5)
    monkeypatch.chdir(tmp_path / "job")
    assert names(Path("logs")) == [("job", ["train"], Path())]


def test_a_linked_run_is_named_after_its_real_folder(tmp_path, monkeypatch):
    console(tmp_path / "grpo/seed1/train.log", [1], 0.5)
    (tmp_path / "latest").symlink_to("grpo/seed1")
    monkeypatch.chdir(tmp_path)
    assert names(Path("latest")) == [("seed1", ["train"], Path("grpo/seed1"))]


def config(rate):
    return repr({"actor_rollout_ref": {"actor": {"optim": {"lr": rate}}}})


@pytest.mark.parametrize(
    ("first", "later", "start", "runs"),
    [
        ("", "", 3, 1),
        ("", "", 5, 1),
        ("", "", 11, 2),
        ("", "", 1, 2),
        ("trainer.experiment_name=a", " 'experiment_name': 'a',", 1, 2),
        ("trainer.experiment_name=a", " 'experiment_name': 'a',", 3, 1),
        ("trainer.experiment_name=a", " 'experiment_name': 'b',", 3, 2),
        (config(1e-6), config(1e-6), 3, 1),
        (config(1e-6), "", 3, 1),
        (config(1e-6), config(1e-5), 3, 2),
    ],
)
def test_console_logs_are_one_run_only_on_evidence(tmp_path, first, later, start, runs):
    console(tmp_path / "slurm-1.out", [1, 2, 3, 4], 0.25, first)
    console(tmp_path / "slurm-2.out", [start, start + 1], 0.5, later)
    assert len(find_sources([tmp_path])) == runs


def test_a_resume_goes_to_the_log_with_the_nearest_name(tmp_path):
    for value, (name, start) in enumerate([("grpo", 1), ("grpo-resumed", 3), ("ppo", 1)]):
        console(tmp_path / f"{name}.log", [start, start + 1], value)
    assert files_by_run(tmp_path) == {"grpo": ["grpo-resumed.log", "grpo.log"], "ppo": ["ppo.log"]}


def test_sibling_console_logs_find_their_experiments_files(tmp_path):
    for value, name in enumerate(["grpo", "ppo"]):
        console(tmp_path / f"slurm-{value}.out", [1], value, f"trainer.experiment_name={name}")
        write_lines(tmp_path / f"project/{name}.jsonl", [{"step": 1, "data": {SCORE: value}}])
    assert files_by_run(tmp_path) == {"grpo": ["grpo.jsonl", "slurm-0.out"], "ppo": ["ppo.jsonl", "slurm-1.out"]}


def test_sibling_tables(tmp_path):
    grpo, ppo = (write(tmp_path / f"x/{name}.csv", f"step,reward\n1,{n}\n") for n, name in enumerate(["grpo", "ppo"]))
    assert names(grpo) == [("x", ["grpo"], tmp_path / "x")]
    assert names(grpo, ppo) == [("grpo", ["x"], grpo), ("ppo", ["x"], ppo)]
    samples = write_lines(tmp_path / "x/ppo_samples.jsonl", [{"step": 1, "completion": "a"}])
    runs = hubpub.push_generations([grpo, ppo, samples], to_dir=tmp_path / "out").runs
    assert [(run.run_id, run.metrics_rows, run.generations_rows) for run in runs] == [("grpo", 1, 0), ("ppo", 1, 1)]


@pytest.mark.parametrize("config", [{"log_path": "."}, {}])
def test_a_scripts_log_that_holds_all_its_launches(tmp_path, config):
    launches = [[{"reward": n + step / 7 + 0.1, "kl": n + step / 9 + 0.01} for step in range(30)] for n in range(3)]
    write_lines(tmp_path / "run/metrics.jsonl", [{"step": n, **row} for rows in launches for n, row in enumerate(rows)])
    for number, rows in enumerate(launches):
        write_wandb(tmp_path / "run", rows, f"try{number}", "exp", config | {"lr": number}, launch=number)
    read = Read(tmp_path)
    assert (len(read.metrics), len(read.source.launches()), read.source.tracker_id()) == (90, 3, "try0")


def test_easyr1s_samples_and_its_events_are_one_run(tmp_path):
    run = tmp_path / "checkpoints/easy_r1/geo"
    write(run / "experiment_config.json", json.dumps({"trainer": {"val_generations_to_log": 1}}))
    write_lines(run / "experiment_log.jsonl", [{"step": 2, "critic": {"score": {"mean": 0.1}}, "val": {"score": 1}}])
    write(run / "generations.log", "[prompt] q\n[output] a\n[ground_truth] 1\n[score] 1.0\n\n")
    write_events(tmp_path / "tensorboard_log/easy_r1/geo/events.out.tfevents.1", [(n, {SCORE: 0.1}) for n in (1, 2)])
    read = Read(tmp_path)
    assert (read.source.format, steps(read.metrics), steps(read.generations)) == ("easyr1", [1, 2], [2])
    assert read.metrics[1][SCORE] == 0.1


def test_a_resume_with_a_new_id_keeps_the_trackers_id(tmp_path):
    for launch, (run_id, numbers) in enumerate([("a", [1, 2, 3]), ("b", [3, 4])]):
        write_wandb(tmp_path, verl_calls(numbers, launch), run_id, "exp", launch=launch)
        assert Read(tmp_path).source.tracker_id() == "a"


def test_a_named_dump_is_read_as_its_trainers(tmp_path):
    dump = write_lines(tmp_path / "grpo/exp_001/train_data_step3.jsonl", [{"content": [["q", "a"]], "rewards": [1.0]}])
    read = Read(dump)
    assert (read.source.name, read.source.other_names) == ("grpo-exp_001", ["exp_001"])
    assert [(row["global_step"], row["completion"], row["reward"]) for row in read.generations] == [(3, "a", 1.0)]


def test_the_digests_of_launches_are_those_that_published_repos_hold(tmp_path):
    console(tmp_path / "job/train.log", [1, 2], 0.25, trainer="trl")
    paths = [tmp_path, DATA / "trackers/wandb-verl", DATA / "trackers/trackio-resumed"]
    assert [find_sources([path])[0].launches() for path in paths] == [
        ["58a06c5b2655085f"],
        ["594c002c3ca083f5"],
        ["80fea7554e6408e1"],
    ]
