"""Which run a source is: one training never overwrites another, and namesakes get ids of their own."""

import json
import shutil

import pytest

import hubpub
from hubpub.runtime.cache import cache_dir
from tests import DATA, check_dataset
from tests.folders import contents, write, write_lines
from tests.generations.logs import column, completions, summary, train, write_run
from tests.generations.trackers import verl_calls, write_wandb
from tests.generations.trainings import Verl, by_run, labels, train_again, written
from tests.sources.logs import Trainer
from tests.sync.jobs import table

ABLATION = DATA / "ablation"
CELLS = ("global_step", "prompt", "completion", "advantage")


@pytest.fixture(params=["push", "sync"])
def publish(request, tmp_path, out, push):
    """Publishes `outputs` without a cache, and returns the notes."""

    def publish(**keys):
        shutil.rmtree(cache_dir(), ignore_errors=True)
        if request.param == "push":
            return push(tmp_path / "outputs", **keys).notes
        result = hubpub.sync(
            write(tmp_path / "job.toml", table("generations", paths="outputs", to_dir=str(out), **keys))
        )
        assert result.exit_code == 0, result.items
        return result.notes

    return publish


def second_run(out):
    (run_id,) = {run.run_id for run in hubpub.show(out).runs} - {"outputs"}
    assert run_id.startswith("outputs-")
    return run_id


@pytest.mark.parametrize("tracked", [True, False], ids=["events", "no tracker"])
@pytest.mark.parametrize("later", ["beta0.04-seed2", "beta0.04-seed1"], ids=["another seed", "the same seed"])
def test_training_again_in_a_folder_keeps_both_runs(later, tracked, tmp_path, out, publish, push):
    leaving_out = () if tracked else ("runs",)
    train_again(ABLATION / "beta0-seed1", tmp_path / "outputs", leaving_out=leaving_out)
    publish()
    first = by_run(out, *CELLS)["outputs"], by_run(out, "global_step", "step_time", config="metrics")["outputs"]
    train_again(ABLATION / later, tmp_path / "outputs", leaving_out=leaving_out)
    notes = publish()

    run_id, alone = second_run(out), tmp_path / "alone"
    push(train_again(ABLATION / later, tmp_path / "later", leaving_out=leaving_out), to_dir=alone)
    assert len(first[0]) == 256
    assert by_run(out, *CELLS) == {"outputs": first[0], run_id: by_run(alone, *CELLS)["later"]}
    timings = by_run(alone, "global_step", "step_time", config="metrics")["later"]
    assert by_run(out, "global_step", "step_time", config="metrics") == {"outputs": first[1], run_id: timings}
    assert any(f"published as {run_id}" in note for note in notes)
    before = contents(out)
    publish()
    assert contents(out) == before
    assert hubpub.verify(out).ok


@pytest.mark.parametrize("seed", [0, 1], ids=["the same seed", "another seed"])
def test_a_shorter_retraining_with_no_tracker_is_followed_from_its_first_step(seed, tmp_path, out, publish):
    folder = tmp_path / "outputs"
    Trainer(folder, events=False).train(16)
    publish()
    first = by_run(out, "global_step", "rewards/a")["outputs"]
    later = Trainer(folder, events=False)
    generate = later._generate
    # With the same seed, the first step's completions are the same.
    later._generate = lambda step, *rest: generate(step + 100 * (step > 1 or seed), *rest)
    for until in (2, 3, 6, 8):
        later.launches = 5
        later.train(until)
        publish()
        runs = by_run(out, "global_step", "rewards/a")
        assert runs["outputs"] == first
        assert [int(step) for step, _ in runs[second_run(out)]] == sorted([*range(1, until + 1)] * 4)
    metrics = by_run(out, "global_step", "step_time", config="metrics")
    assert len(metrics["outputs"]) == 16
    assert len(metrics[second_run(out)]) == 8
    assert set(metrics["outputs"]).isdisjoint(metrics[second_run(out)])


@pytest.mark.parametrize("metrics", [True, False])
def test_dumps_that_an_earlier_training_left_stay_with_it(metrics, tmp_path, out, publish):
    earlier = Verl(tmp_path / "outputs", "a", metrics=metrics).launch(1, 12)
    publish()
    earlier.go_on(13, 16)
    later = Verl(tmp_path / "outputs", "b", metrics=metrics).launch(1, 3)
    for last in (3, 8):
        later.go_on(4, last)
        publish()
        assert labels(out) == {"outputs": written("a", 1, 12), second_run(out): written("b", 1, last)}


@pytest.mark.parametrize("until", [3, 16], ids=["live", "finished"])
def test_equal_first_completions_are_no_evidence(until, tmp_path, out, publish):
    """The two real runs have one seed, and 16, 16, 15, 7, 8 and 2 equal completions of 16 at their first steps."""
    train_again(ABLATION / "beta0-seed1/completions", tmp_path / "outputs/completions")
    publish()
    first = by_run(out, *CELLS)["outputs"]
    for path in sorted(ABLATION.glob("beta0.04-seed1/completions/*"))[:until]:
        shutil.copyfile(path, tmp_path / "outputs/completions" / path.name)
    publish()
    runs = by_run(out, *CELLS)
    assert runs["outputs"] == first
    assert len(runs[second_run(out)]) == 16 * until


def test_a_late_log_resumes_the_latest_training_of_its_name(tmp_path, out, publish):
    Verl(tmp_path / "outputs", "a", seed=1, dumps=False).launch(1, 10)
    publish()
    later = Verl(tmp_path / "outputs", "b", seed=1, dumps=False).launch(1, 4)
    publish()
    later.launch(5, 12)
    publish()
    assert {run.run_id: run.metrics_rows for run in hubpub.show(out).runs} == {"outputs": 10, second_run(out): 12}


def test_an_earlier_trainings_validation_stays_with_it(tmp_path, out, publish):
    Verl(tmp_path / "outputs", "a", metrics=False).launch(1, 6)
    write_lines(tmp_path / "outputs/validation_data/6.jsonl", [{"input": "q", "output": "a/1/val", "score": 1}])
    publish()
    Verl(tmp_path / "outputs", "b", metrics=False).launch(1, 7)
    publish()
    assert {mode for (mode,) in by_run(out, "mode")[second_run(out)]} == {"'train'"}


@pytest.mark.parametrize("flags", [{"run_id": "second"}, {"replace": True}], ids=str)
def test_leftovers_stay_out_under_either_flag_that_a_refusal_names(flags, tmp_path, out, push):
    push(Verl(tmp_path / "outputs", "a", metrics=False).launch(1, 6).folder, run_id="first")
    Verl(tmp_path / "outputs", "b", metrics=False).launch(1, 3)
    run_id = push(tmp_path / "outputs", **{"run_id": "first"} | flags).runs[0].run_id
    assert not push(tmp_path / "outputs", run_id=run_id).changed
    assert labels(out)[run_id] == written("b", 1, 3)


def test_an_older_copy_beside_the_run_is_not_published_again(tmp_path, out, push):
    push(Verl(tmp_path / "d1/grpo", "a", seed=1).launch(1, 6).folder)
    push(Verl(tmp_path / "d2/grpo", "b", seed=1).launch(5, 9).folder)
    before = contents(out)
    for paths in (["d1", "d2"], ["d2", "d1"], ["d1"]):
        shutil.rmtree(cache_dir(), ignore_errors=True)
        push(*(tmp_path / path for path in paths))
        assert contents(out) == before


def test_a_retraining_that_dumps_nothing_gets_no_generations(tmp_path, out, publish):
    Verl(tmp_path / "outputs", "a").launch(1, 4)
    publish()
    Verl(tmp_path / "outputs", "b", dumps=False).launch(1, 6)
    publish()
    assert labels(out) == {"outputs": written("a", 1, 4)}
    assert summary(out, second_run(out))["rows"] == {"metrics": 6}


def test_a_rerun_with_the_same_values_keeps_its_generations(tmp_path, out, publish):
    trainer = Trainer(tmp_path / "outputs", events=False).train(8)
    publish()
    trainer.train(8)
    publish()
    runs = by_run(out, "global_step", "rewards/a")
    assert runs["outputs"] == runs[second_run(out)]


@pytest.mark.parametrize(
    ("seed", "lr", "first", "is_resume"),
    [(1, 1e-6, 11, True), (1, 1e-6, 21, True), (1, 1e-6, 25, False), (2, 1e-6, 11, False), (1, 5e-6, 11, False)],
)
def test_a_log_that_starts_late_is_a_resume_only_if_settings_and_seed_agree(
    seed, lr, first, is_resume, tmp_path, out, push
):
    push(Verl(tmp_path / "A/grpo", "a", seed=1).launch(1, 20).folder)
    (run,) = push(Verl(tmp_path / "B/grpo", "b", seed, lr).launch(first, 30).folder).runs
    if is_resume:
        assert labels(out) == {"grpo": written("a", 1, first - 1) | written("b", first, 30)}
        assert column(out, "chain_metrics", "global_step") == list(range(1, 31))
    else:
        assert labels(out) == {"grpo": written("a", 1, 20), run.run_id: written("b", first, 30)}


def test_a_late_log_without_settings_is_another_run_until_its_parent_is_named(tmp_path, out, push):
    push(Verl(tmp_path / "A/grpo", "a").launch(1, 20).folder)
    later = Verl(tmp_path / "B/grpo", "b").launch(11, 30).folder
    result = push(later)
    assert "--parent grpo@10" in str(result.notes)
    (run,) = push(later, parent="grpo@10").runs
    assert (run.run_id, run.chain_id) == (result.runs[0].run_id, "grpo")
    assert labels(out) == {"grpo": written("a", 1, 20), run.run_id: written("b", 11, 30)}
    assert column(out, "chain_metrics", "global_step") == list(range(1, 31))


def test_a_resume_in_place_does_its_steps_again_and_an_older_copy_does_not_undo_that(tmp_path, out, publish, push):
    trainer = Verl(tmp_path / "outputs", "a").launch(1, 8)
    publish()
    copy = shutil.copytree(trainer.folder, tmp_path / "backup/outputs")
    trainer.launch(5, 10)
    publish()
    expected = {"outputs": written("a", 1, 4) | written("a", 5, 10, launch=2)}
    assert labels(out) == expected
    assert column(out, "metrics", "global_step") == [*range(1, 9), *range(5, 11)]
    push(copy)
    assert labels(out) == expected


@pytest.mark.parametrize("events", [True, False])
def test_an_evaluation_that_overwrites_a_step_takes_no_published_row_away(events, tmp_path, out, publish):
    Trainer(tmp_path / "outputs", events=events).train(6)
    publish()
    before = by_run(out, "global_step", "prompt", "rewards/a")["outputs"]
    Trainer(tmp_path / "outputs", events=events, eval_steps=6).train(6)
    publish()
    (after,) = by_run(out, "global_step", "prompt", "rewards/a").values()
    assert set(before) < set(after)
    assert len(after) == len(before) + 4


def test_exact_values_supersede_float32_ones_and_not_the_reverse(tmp_path, out, push):
    def pushed(score):
        write_lines(tmp_path / "a/metrics.jsonl", [{"step": 1, "data": {"critic/score/mean": score}}])
        return push(tmp_path / "a")

    pushed(0.10000000149011612)
    pushed(0.1)
    assert not pushed(0.10000000149011612).changed
    assert column(out, "metrics", "critic/score/mean") == [0.1]


def test_a_named_id_is_refused_in_a_push_and_lengthened_in_a_job(tmp_path, out, push):
    push(Verl(tmp_path / "outputs", "a").launch(1, 3).folder, run_id="mine")
    Verl(tmp_path / "outputs", "b").launch(1, 3)
    with pytest.raises(hubpub.InputError, match=r"already published as mine.*--replace"):
        push(tmp_path / "outputs", run_id="mine")
    job = write(tmp_path / "job.toml", table("generations", paths="outputs", to_dir=str(out), run_id="mine"))
    (item,) = hubpub.sync(job).items
    assert labels(out) == {"mine": written("a", 1, 3), item.run_id: written("b", 1, 3)}
    assert push(tmp_path / "outputs", run_id="mine").runs[0].run_id == item.run_id


def test_replace_overwrites_the_run_that_the_source_is(tmp_path, out, push):
    for label in "ab":
        push(Verl(tmp_path / "outputs", label).launch(1, 3).folder)
    (tmp_path / "outputs/rollout_data/3.jsonl").unlink()
    push(tmp_path / "outputs", replace=True)
    assert labels(out) == {"outputs": written("a", 1, 3), second_run(out): written("b", 1, 2)}


def test_a_changed_cell_of_a_table_is_no_correction(tmp_path, out, push):
    path = write(tmp_path / "run/samples.csv", "step,completion,answer\n1,a,12\n2,b,100\n")
    push(path)
    write(path, "step,completion,answer\n1,a,1/2\n2,b,1%\n")
    with pytest.raises(hubpub.InputError, match="other values"):
        push(path)
    assert column(out, "generations", "answer") == [12, 100]


def test_a_broken_run_fails_a_push_whatever_is_published(cli, tmp_path, out):
    write_run(tmp_path / "outputs/run", train([1]))
    assert cli("push-generations", tmp_path / "outputs", "--to-dir", out).code == 0
    write(tmp_path / "outputs/wandb/run-1-x/run-x.wandb", "not a log")
    assert cli("push-generations", tmp_path / "outputs", "--to-dir", out).code == 2


class TestNamesakes:
    def test_they_get_as_much_of_their_path_as_tells_them_apart(self, tmp_path, out, publish):
        paths = ["grpo/seed1", "rloo/seed1", "rloo/seed2", "big/ppo/seed3", "small/ppo/seed3"]
        for number, path in enumerate(paths):
            write_run(tmp_path / "outputs" / path, train([1], x=number))
        publish()
        assert dict(column(out, "metrics", "x", "run_id")) == dict(
            enumerate(["grpo-seed1", "rloo-seed1", "seed2", "big-ppo-seed3", "small-ppo-seed3"])
        )
        assert not list(check_dataset.problems(out))

    @pytest.mark.parametrize("first", ["grpo", "rloo"])
    def test_a_published_run_keeps_its_id(self, first, tmp_path, out, publish, push):
        (other,) = {"grpo", "rloo"} - {first}
        trainer = Verl(tmp_path / "outputs" / first / "seed1", first).launch(1, 2)
        publish()
        trainer.go_on(3, 3)
        namesake = Verl(tmp_path / "outputs" / other / "seed1", other).launch(1, 2)
        publish()
        namesake.go_on(3, 4)
        push(namesake.folder)
        assert labels(out) == {"seed1": written(first, 1, 3), f"{other}-seed1": written(other, 1, 4)}

    def test_a_plain_log_that_was_changed_is_refused_beside_a_namesake_too(self, tmp_path, out, push):
        push(write_run(tmp_path / "sweep/grpo/seed1", train([1, 2])))
        write_run(tmp_path / "sweep/grpo/seed1", train([1]) + train([2], reward=9))
        write_run(tmp_path / "sweep/rloo/seed1", train([1, 2], reward=5))
        with pytest.raises(hubpub.InputError, match="grpo/seed1: a different run is already published as seed1"):
            push(tmp_path / "sweep")

    def test_no_id_names_a_person(self, tmp_path, out, push):
        runs = [
            Verl(tmp_path / "home" / name / "outputs", "x" * len(name)).launch(1, 2).folder for name in ("ada", "grace")
        ]
        assert len({run.run_id for run in push(*runs).runs}) == 2
        assert not any(b"grace" in content for content in contents(out).values())

    def test_two_runs_that_state_one_id_are_refused(self, tmp_path, out, push):
        runs = [write_run(tmp_path / name, train([1], x=name), lineage={"run_id": "same"}) for name in "ab"]
        with pytest.raises(hubpub.InputError, match="both have the run id same"):
            push(*runs, replace=True)
        assert not out.exists()

    @pytest.mark.parametrize("together", [True, False])
    def test_nemo_launches_stay_with_their_own_experiment(self, together, tmp_path, out, push):
        launches = {
            "a/logs/exp_001": [1, 2, 3],
            "b/logs/exp_001": [1, 2],
            "b/logs/exp_002": [3],
            "a/code/exp_001": [2, 3],
        }
        for path, steps in launches.items():
            for step in steps:
                write_lines(
                    tmp_path / path / f"train_data_step{step}.jsonl", [{"content": [["q", path]], "rewards": [1]}]
                )
        for paths in [["a", "b"]] if together else [["a/logs"], ["a/code"], ["b"]]:
            push(*(tmp_path / path for path in paths))
        rows = list(hubpub.read_rows(out))
        ids = {row["completion"]: row["run_id"] for row in rows}
        assert len(rows) == 8
        assert len(set(ids.values())) == 4
        assert {row["completion"]: row["parent_run_id"] for row in rows if row["parent_run_id"]} == {
            "b/logs/exp_002": ids["b/logs/exp_001"]
        }


class TestARemovedRun:
    def test_it_stays_out_while_it_grows_and_a_retraining_is_published(self, tmp_path, out, publish):
        trainer = Verl(tmp_path / "outputs/run", "a").launch(1, 3)
        publish()
        hubpub.remove("run", to_dir=out)
        trainer.launch(3, 6)
        publish()
        assert not hubpub.show(out).runs
        Verl(trainer.folder, "c").launch(1, 2)
        publish()
        assert list(labels(out).values()) == [written("c", 1, 2)]
        assert hubpub.show(out).removed_runs == ("run",)

    def test_its_dumps_do_not_come_back_with_a_retraining_that_has_none(self, tmp_path, out, publish):
        Verl(tmp_path / "outputs/run", "a").launch(1, 3)
        publish()
        hubpub.remove("run", to_dir=out)
        Verl(tmp_path / "outputs/run", "b", dumps=False).launch(1, 2)
        publish()
        assert [(run.metrics_rows, run.generations_rows) for run in hubpub.show(out).runs] == [(2, 0)]

    def test_a_retraining_with_its_seed_keeps_all_its_generations(self, tmp_path, out, publish):
        train_again(ABLATION / "beta0-seed1", tmp_path / "outputs/run")
        publish()
        hubpub.remove("run", to_dir=out)
        shutil.rmtree(tmp_path / "outputs/run")
        train_again(ABLATION / "beta0.04-seed1", tmp_path / "outputs/run")
        publish()
        shown = hubpub.show(out)
        assert (shown.removed_runs, [run.generations_rows for run in shown.runs]) == (("run",), [256])

    def test_it_stays_out_when_a_namesake_makes_its_id_longer(self, tmp_path, out, publish):
        write_run(tmp_path / "outputs/grpo/seed1", train([1]))
        publish()
        hubpub.remove("seed1", to_dir=out)
        write_run(tmp_path / "outputs/rloo/seed1", train([1], reward=7))
        publish()
        assert column(out, "metrics", "run_id") == ["rloo-seed1"]

    def test_its_tracker_does_not_bring_it_back(self, tmp_path, out, publish):
        trainer = Verl(tmp_path / "outputs/run", "a", metrics=False).launch(1, 2)
        config = {"trainer": {"rollout_data_dir": "run/rollout_data"}, "actor_rollout_ref": {"x": 1}}
        write_wandb(tmp_path / "outputs", verl_calls([1, 2]), name="sunny-dawn", config=config)
        publish()
        assert [run.run_id for run in hubpub.show(out).runs] == ["run"]
        hubpub.remove("run", to_dir=out)
        shutil.rmtree(trainer.folder)
        publish()
        assert not hubpub.show(out).runs

    def test_its_folder_may_take_another_id(self, tmp_path, out, publish):
        folder = write_run(tmp_path / "outputs/output", train([1]), completions([1]))
        publish()
        hubpub.remove("output", to_dir=out)
        write(folder / "lineage.json", json.dumps({"run_id": "other"}))
        publish()
        assert column(out, "metrics", "run_id") == ["other"]

    def test_its_faults_stop_no_job(self, tmp_path, out, publish):
        folder = write_run(tmp_path / "outputs/run", train([1]))
        publish()
        hubpub.remove("run", to_dir=out)
        write(folder / "metrics.jsonl", "{broken\n{}\n")
        publish()
        assert not hubpub.show(out).runs


def test_a_run_records_the_hubpub_that_last_changed_it(tmp_path, out, push, monkeypatch):
    runs = [write_run(tmp_path / name, train([1])) for name in "ab"]
    push(*runs)
    monkeypatch.setattr("hubpub.dataset.writes.__version__", "9.9")
    shutil.rmtree(cache_dir())
    assert not push(*runs).changed
    push(write_run(tmp_path / "b", train([1, 2])))
    assert [summary(out, name)["hubpub_version"] for name in "ab"] == [hubpub.__version__, "9.9"]
