"""pass@k, and a mean reward from generations: each is right or absent."""

import math
import random
import statistics
import uuid

import pytest

import hubpub
from hubpub.errors import InputError
from tests import DATA
from tests.folders import write_lines
from tests.generations.logs import completions, summary, train, write_run
from tests.live.jobs import append
from tests.sync.jobs import table

pytestmark = pytest.mark.usefixtures("no_figures")
PASS = {"pass_at": [1, 2], "correct": "reward"}


def means(result, *names):
    return [one.mean if (one := result.groups[0].metrics.get(name)) else None for name in names or ("pass@1", "pass@2")]


def evaluation(*problems, step=4, text="try", **fields):
    """Each problem is its scores. A field may be a function of the problem's and the sample's numbers."""
    return [
        {"step": step, "mode": "eval", "prompt": f"Task {p}", "completion": f"{text} {s}", "reward": score}
        | {name: value(p, s) if callable(value) else value for name, value in fields.items()}
        for p, scores in enumerate(problems)
        for s, score in enumerate(scores)
    ]


@pytest.mark.parametrize(
    ("sample", "want"),
    [
        ("passk-pools-problems", [0.25, 0.25]),
        ("passk-counts-turns", [0.5, 1]),
        ("passk-counts-repeated-rows", [1, 1]),
        ("passk-unscored-is-wrong", [5 / 9, 2 / 3]),
    ],
)
def test_the_samples(report, sample, want):
    assert means(report(sample, **PASS)) == pytest.approx(want)


def test_a_mean_reward_counts_rollouts_and_not_turns(report, tmp_path):
    assert means(report("passk-counts-turns"), "reward") == [0.5]
    assert summary(tmp_path / "dataset", "run")["reward"]["eval"]["last"] == 0.5


def test_the_table_counts_problems_samples_and_missing_scores(report, tmp_path):
    report("passk-unscored-is-wrong", **PASS)
    table = (tmp_path / "report/results.md").read_text()
    assert "| 3 | 9 | 4 of 9 |" in table and "no score counts as wrong" in table


def test_partial_credit_needs_a_threshold(report):
    with pytest.raises(InputError, match="'reward>=1'"):
        report("passk-partial-credit", **PASS)
    assert means(report("passk-partial-credit", pass_at=[1, 2], correct="reward >= 1")) == [1 / 8, 1 / 4]


def test_a_threshold_allows_for_float32_and_text_may_be_true(report, tmp_path):
    rows = evaluation([0.8999999761581421, 0.5], ok=lambda _, s: ["True", False][s])
    write_run(tmp_path / "runs/a", generations=rows)
    assert [means(report(pass_at=1, correct=text))[0] for text in ("reward>=0.9", "reward>0.9", "ok")] == [0.5, 0, 0.5]


def test_the_last_batch_of_an_evaluation_gives_no_figure(report, tmp_path):
    result = report("pass-at-last-batch", pass_at=[1, 2], correct="rewards/correct")
    assert means(result, "pass@1", "eval_reward") == [None, 0.25] and "2 of 8 problems" in result.notes[0]
    assert "2 of 8 problems" in (tmp_path / "report/results.tex").read_text()
    assert "generations are partial" in (tmp_path / "dataset/README.md").read_text()


@pytest.mark.parametrize(
    ("logged", "is_whole"),
    [
        ({"eval_reward": 0.333}, True),
        ({"eval_reward": 0.33}, True),
        ({"eval_reward": 0.25}, False),
        ({"eval_accuracy": 33.3}, True),
        ({"eval_accuracy": 0.5}, False),
        ({"eval/score": 0.5}, False),
        ({"mode": "eval", "reward_mean": 0.25}, False),
        ({"reward": 0.9, "val-core/gsm8k/reward/mean@3": 1 / 3}, True),
        ({"reward": 0.9, "val-aux/gsm8k/reward/mean@3": 0.4}, False),
        ({"val-core/a/reward/mean@3": 0.1, "val-core/b/reward/mean@3": 0.9}, True),
        ({"val-core/a/reward/mean@3": 0.5, "val-core/b/reward/mean@3": 0.9}, False),
        ({"eval_reward": 1 / 3, "eval_runtime": 2.0, "eval_samples_per_second": 2.0}, False),
    ],
)
def test_the_rows_are_checked_against_what_was_logged(report, tmp_path, logged, is_whole):
    write_run(tmp_path / "runs/a", [{"step": 4, **logged}], evaluation([1, 1, 0], [0, 0, 0]))
    assert means(report(**PASS)) == ([pytest.approx(1 / 3), 0.5] if is_whole else [None, None])
    assert ("generations are partial" not in (tmp_path / "dataset/README.md").read_text()) == is_whole


def test_the_trainers_mean_over_uneven_batches_is_no_mismatch(report, tmp_path):
    logged = {"step": 4, "eval_reward": 0.625, "eval_runtime": 1.0, "eval_samples_per_second": 3.0}
    rows = evaluation([1, 0], [0, 0], [1, 1])
    write_run(tmp_path / "runs/a", [logged], rows, config={"per_device_eval_batch_size": 4})
    assert means(report(**PASS)) == [0.5, 2 / 3]


def test_a_trackers_samples_give_no_figure(tmp_path):
    hubpub.push_generations(DATA / "trackers/wandb-verl", to_dir=tmp_path / "dataset")
    result = hubpub.report(tmp_path / "dataset", out=tmp_path / "report", pass_at=1, correct="reward")
    assert means(result) == [None, None] and "the trainer logged" in result.notes[0]


SCORES = ([1, 1], [0, 0], [1, 0], [0, 0])
ONE_WORDING = {"prompt": "<image> How long?"}


@pytest.mark.parametrize(
    "fields",
    [
        ONE_WORDING | {"example_id": lambda p, _: p},
        ONE_WORDING | {"prompt_index": lambda p, _: p},
        ONE_WORDING | {"image": lambda p, _: f"fig{p}.png"},
        ONE_WORDING | {"gts": lambda p, _: f"{p} cm"},
        ONE_WORDING | {"answer": lambda p, _: p},
        ONE_WORDING | {"uid": lambda p, s: f"{uuid.UUID(int=p)}_{s}_0"},
        {"prompt": lambda p, _: [{"role": "user", "content": [{"type": "image", "image": f"{p}.png"}]}]},
        {"prompt_index": lambda p, _: p % 2, "candidate_index": lambda _, s: s},
        {"example_id": lambda p, _: p % 2, "data_source": lambda p, _: f"set{p // 2}"},
        {"prompt_id": lambda p, _: p, "prompt": lambda p, s: f"Shots {s}, task {p}"},
        {"rollout_id": lambda _, s: f"r{s}", "id": lambda p, s: 2 * p + s},
        {"rollout_id": 4},
        {"prompt": None, "problem": lambda p, _: f"Task {p}", "rollout_id": lambda _, s: s},
        ONE_WORDING | {"image_id": lambda p, _: p, "rollout_id": lambda _, s: s},
        {"uid": lambda p, _: f"gsm8k_0_{p}"},
        {"uid": lambda p, s: f"p{p}_{s}_0"},
        {"answer": lambda p, s: SCORES[p][s], "completion": lambda p, s: f"{'ab'[s]}: it is {SCORES[p][s]}"},
        {"prompt": "How many?", "answer": lambda p, _: p, "completion": lambda _, s: f"0123 {s}"},
        {"prompt_index": lambda p, _: p, "prompt": lambda p, s: f"Shots {s}, task {p}"},
        {"sample_idx": lambda p, _: p},
        {"ground_truth": "4", "answer": lambda p, s: p * s},
        {"completion": "The same answer"},
    ],
)
@pytest.mark.slow
def test_what_tells_problems_apart(report, tmp_path, fields):
    write_run(tmp_path / "runs/a", generations=evaluation(*SCORES, **fields))
    assert means(report(**PASS)) == [3 / 8, 1 / 2]


@pytest.mark.parametrize(
    "fields",
    [
        ONE_WORDING,
        {"prompt": "How long?", "image": ["Image"]},
        {"prompt": [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "How long?"}]}]},
        {"prompt": lambda p, _: f"Task {max(p, 1)}"},
        {"prompt": None},
        {"prompt": "How long?", "image": lambda p, s: f"<PIL.Image.Image size=2x2 at 0x7f{p}{s}>"},
        {"example_id": lambda p, _: p % 2},
        {"example_id": lambda p, _: p % 2, "prompt": lambda p, s: f"Task {2 * p + s}"},
        {"prompt": "How long?", "candidate_index": lambda _, s: s, "completion": lambda p, s: f"{p}.{s}"},
    ],
)
@pytest.mark.slow
def test_problems_that_cannot_be_told_apart_are_refused_until_named(report, tmp_path, fields):
    fields = {"completion": lambda p, s: f"{p}.{s}", "figure": lambda p, _: p} | fields
    write_run(tmp_path / "runs/a", generations=evaluation(*SCORES, **fields))
    with pytest.raises(InputError, match="--problem"):
        report(**PASS)
    assert means(report(**PASS, problem="figure")) == [3 / 8, 1 / 2]


def test_each_sets_rows_are_checked_against_its_own_mean(report, tmp_path):
    rows = evaluation([1, 0], [0, 0], data_source=lambda p, _: "ab"[p])
    for name, other in (("whole", 0.0), ("part", 0.1)):
        write_run(tmp_path / "runs" / name, [{"step": 4, "eval/a/reward": 0.5, "eval/b/reward": other}], rows)
    assert {group.name: "pass@1" in group.metrics for group in report(**PASS).groups} == {"part": False, "whole": True}


@pytest.mark.parametrize("has_peer", [False, True])
def test_an_evaluation_that_a_crash_broke_off_is_left_out(report, tmp_path, has_peer):
    earlier = [] if has_peer else evaluation(*SCORES, step=2)
    write_run(tmp_path / "runs/a-seed1", train([4]), [*earlier, *evaluation([1, 1])])
    if has_peer:
        write_run(tmp_path / "runs/a-seed2", train([4]), evaluation(*SCORES))
    result = report(**PASS)
    assert means(result) == ([3 / 8, 1 / 2] if has_peer else [None, None]) and "1 of 4 problems" in result.notes[0]


def test_an_evaluation_that_began_twice_counts_once(report, tmp_path):
    write_run(tmp_path / "runs/a", generations=[*evaluation([1, 1], [1], text="lost"), *evaluation(*SCORES)])
    assert means(report(**PASS), "pass@2", "reward") == [1 / 2, 3 / 8]


def test_workers_files_that_were_joined_are_no_restart(report, tmp_path):
    rows = [{"step": step, "worker_id": n, "completion": "a", "reward": n} for n in (0, 1) for step in (1, 2, 3)]
    write_run(tmp_path / "runs/a", generations=rows)
    assert means(report(), "reward") == [0.5]


def test_a_dropped_id_is_missed(report, tmp_path):
    write_run(
        tmp_path / "runs/a",
        generations=evaluation(*SCORES, prompt="Count", example_id=lambda p, _: p, completion=lambda p, s: f"{p}.{s}"),
    )
    with pytest.raises(InputError, match="not published"):
        report(push={"drop_column": "example_id"}, **PASS)


@pytest.mark.parametrize(
    ("written", "want"),
    [
        (lambda rows: rows * 3, [3 / 8, 1 / 2]),
        (lambda rows: rows[:4] * 2 + rows[4:] * 2, [3 / 8, 1 / 2]),
        (lambda rows: [row | {"completion": "x"} for row in rows * 2], [3 / 8, 1 / 2]),
        (lambda rows: [row | {"process_id": rank} for row in rows for rank in (0, 1)], [3 / 8, 1 / 2]),
        (lambda rows: [row for row in rows for _ in (0, 1)], [None, None]),
    ],
    ids=["all", "by batch", "no texts", "named", "may be equal answers"],
)
def test_rows_that_every_rank_wrote(report, tmp_path, written, want):
    write_run(tmp_path / "runs/a", generations=written(evaluation(*SCORES)))
    assert means(report(**PASS)) == want


@pytest.mark.parametrize("lost", [3, 8])
def test_a_restart_among_rows_that_are_sorted_by_their_candidate(report, tmp_path, lost):
    ids = {"prompt_id": lambda p, _: p, "candidate_index": lambda _, s: s}
    abandoned = evaluation(*[[1, 1]] * 4, text="lost", **ids)[:lost]
    rows = [*completions([3]), *abandoned, *completions([3]), *evaluation(*SCORES, **ids)]
    write_run(tmp_path / "runs/a", generations=rows)
    assert means(report(**PASS), "pass@2", "eval_reward") == [1 / 2, 3 / 8]


def test_a_step_that_is_done_again_at_once(report, tmp_path):
    metrics = [{"step": step, "loss": 1 / n} for n, step in enumerate([1, 2, 3, 4, 4], 1)]
    write_run(tmp_path / "runs/a", metrics, [*completions([1, 2, 3, 4], 2, reward=0), *completions([4], 2, reward=1)])
    assert means(report(), "reward") == [1]


def test_a_step_that_gives_no_mean_is_named(report, tmp_path):
    again = [row | {"prompt": "other"} for row in completions([2, 3])]
    write_run(tmp_path / "runs/a", generations=[*completions([1, 2, 3]), *again])
    result = report()
    assert result.groups[0].metrics["reward"].step == 1 and "no mean in a (step 3)" in " ".join(result.notes)


@pytest.mark.parametrize(("logged", "want"), [({}, None), ({"eval_reward": 3 / 16}, 3 / 16)])
def test_an_evaluation_that_goes_round_twice_needs_a_logged_mean(report, tmp_path, logged, want):
    rows = [*evaluation(*[[0, 0]] * 4, text="first"), *evaluation(*SCORES)]
    write_run(tmp_path / "runs/a", [{"step": 4, "loss": 1.0, **logged}], rows)
    result = report(**PASS)
    assert means(result, "pass@1", "reward") == [want, None]


def test_scores_that_all_come_in_pairs_give_no_figure(report, tmp_path):
    write_run(tmp_path / "runs/a", generations=evaluation(*[[1, 1, 0, 0]] * 3, completion=None))
    assert means(report(**PASS)) == [None, None]


def test_an_index_with_paraphrases_is_refused_until_named(report, tmp_path):
    fields = {"prompt_index": lambda p, _: p, "prompt": lambda p, s: f"Question {p}, wording {s % 2}"}
    write_run(tmp_path / "runs/a", generations=evaluation([1, 0, 0, 0], [1, 1, 0, 0], **fields))
    with pytest.raises(InputError, match="--problem"):
        report(**PASS)
    assert means(report(**PASS, problem="prompt_index"), "pass@1") == [3 / 8]


def test_a_later_pass_with_other_samples_is_no_restart(report, tmp_path):
    rows = [row for step in (2, 4) for row in evaluation(*SCORES, step=step, sample_index=lambda _, s: s)]
    write_run(tmp_path / "runs/a", generations=sorted(rows, key=lambda row: row["sample_index"]))
    assert means(report(**PASS)) == [3 / 8, 1 / 2]


def test_a_run_has_not_reached_the_steps_that_it_abandoned(report, tmp_path):
    rows = [*evaluation(*SCORES, step=2), *completions([3]), *evaluation([1, 1]), *completions([3])]
    write_run(tmp_path / "runs/a", generations=rows)
    assert report(**PASS).groups[0].metrics["pass@1"].step == 2


def test_turns_with_scores_of_their_own_give_no_figure(report, tmp_path):
    rows = evaluation([1, 0], rollout_id=7, turn=lambda _, s: s)
    write_run(tmp_path / "runs/a", train([4]), rows)
    result = report(pass_at=1, correct="reward")
    assert means(result) == [None, None] and "different scores" in result.notes[0]


def test_an_evaluation_that_a_resume_repeats_counts_once(report, tmp_path):
    metrics = [*train([3, 4]), *({"step": 4, "eval_reward": mean} for mean in (0.0, 0.75)), *train([5])]
    metrics += [{"step": step, "eval_reward": 0.0} for step in (1, 2)]
    write_run(tmp_path / "runs/a", metrics, [*evaluation([0, 0], [0, 0]), *evaluation([1, 1], [1, 0], text="again")])
    result = report(**PASS)
    assert means(result) == [0.75, 1] and result.groups[0].evaluations[0].samples == 4


def test_a_parents_evaluation_and_its_childs_are_not_pooled(report, tmp_path):
    write_run(tmp_path / "runs/a", train([4]), evaluation([1, 0]))
    write_run(tmp_path / "runs/b", train([5]), evaluation([0, 0], text="again"), lineage={"parent_run_id": "a"})
    assert means(report(**PASS)) == [0.5, 1]


@pytest.mark.parametrize(
    ("steps", "want"),
    [
        ([1, 2, 3, 4, 3, 4], 5),
        ([1, 2, 1, 2, 3, 4, 3, 4], 6),
        ([1, 2, 3, 4, 2], 4),
    ],
    ids=["a restart", "two writers", "a restart that ends sooner"],
)
def test_the_logged_order_shows_a_restart(report, tmp_path, steps, want):
    rows = [{"step": step, "mode": "train", "completion": "a", "reward": at} for at, step in enumerate(steps)]
    write_run(tmp_path / "runs/a", generations=rows)
    last = report().groups[0].metrics["reward"]
    assert (last.step, last.mean) == (steps[-1], want)


def test_a_job_sees_a_restart_as_one_push_does(tmp_path):
    config = tmp_path / "sync.toml"
    config.write_text(table("generations", to_dir="out"))
    for steps, reward in (([1, 2, 3], 0), ([2], 1), ([3], 1), ([4], 1)):
        rows = [{"step": step, "mode": "train", "completion": f"a{reward}", "reward": reward} for step in steps]
        append(tmp_path / "outputs/run/generations.jsonl", rows)
        hubpub.sync(config)
    assert summary(tmp_path / "out", "run")["step_means"]["reward"] == [0, 1, 1, 1]


class Experiment:
    """Evaluations with known answers, logged in one of the ways that scripts have."""

    def __init__(self, seed):
        draw = self.draw = random.Random(seed)
        self.problems, self.samples = draw.randint(3, 6), draw.choice([2, 3, 4])
        self.id = draw.choice([None, "example_id", "uid", "prompt_index"])
        self.turns = draw.choice([None, None, "id", "order", "last"])
        self.ranks, self.names_rank = draw.choice([1, 1, 2, 3]), draw.random() < 0.5
        self.logs_means, self.one_wording = draw.random() < 0.6, self.id and draw.random() < 0.5

    def evaluate(self, step):
        """The rows, and each problem's scores."""
        draw, rows = self.draw, []
        scores = [[draw.choice([0.0, 0.0, 1.0, 1.0, None]) for _ in range(self.samples)] for _ in range(self.problems)]
        for p, s in ((p, s) for p in range(self.problems) for s in range(self.samples)):
            length = draw.randint(1, 3) if self.turns else 1
            for turn in range(length):
                row = {"step": step, "mode": "eval", "prompt": "Solve" if self.one_wording else f"Task {p}"}
                row |= {"completion": f"{draw.random()}", "reward": scores[p][s]} | ({self.id: p} if self.id else {})
                if self.turns:
                    row |= {"turn": turn, "prompt": row["prompt"] + " more" * turn}
                    row |= {} if self.turns == "order" else {"rollout_id": f"{p}-{s}"}
                    row |= {"reward": None} if self.turns == "last" and turn < length - 1 else {}
                rows.append(row)
        ranks = [{"rank": rank} if self.names_rank else {} for rank in range(self.ranks)]
        return [row | rank for rank in ranks for row in rows], scores

    def write(self, folder, end):
        """Returns the scores that count, by step."""
        steps, truth, metrics, generations = list(range(1, end + 1)), {}, [], []
        if end > 2 and self.draw.random() < 0.4:
            steps += steps[self.draw.choice([2, 3]) :]
        is_cut = self.logs_means and self.draw.random() < 0.15
        for step in steps:
            metrics.append({"step": step, "loss": self.draw.random()})
            if step % 2 == 0:
                rows, truth[step] = self.evaluate(step)
                generations += rows[: len(rows) // self.ranks // 2] if is_cut else rows
                size = {"eval_runtime": 1.0, "eval_samples_per_second": float(self.problems)}
                metrics += [{"step": step, "eval_reward": mean_score(truth[step]), **size}] if self.logs_means else []
        write_run(folder, metrics)
        write_lines(folder / "generations.jsonl", generations)
        return truth


def mean_score(problems):
    return statistics.fmean([score for scores in problems for score in scores if score is not None] or [math.nan])


def pass_at(k, problems):
    return statistics.fmean(1 - math.comb(len(one) - one.count(1), k) / math.comb(len(one), k) for one in problems)


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 72), marks=pytest.mark.slow)])
def test_each_figure_is_the_truth_or_absent(tmp_path, seeds):
    given = 0
    for seed in seeds:
        experiment, home = Experiment(seed), tmp_path / str(seed)
        ends = [6, 6, experiment.draw.choice([2, 6])]
        truths = {f"a-seed{n}": experiment.write(home / f"runs/a-seed{n}", end) for n, end in enumerate(ends)}
        hubpub.push_generations(home / "runs", to_dir=home / "dataset")
        try:
            (group,) = hubpub.report(home / "dataset", out=home / "report", dry_run=True, **PASS).groups
        except InputError as error:
            assert "--problem" in str(error), seed
            continue
        for name, estimate in group.metrics.items():
            metric = "pass@k" if name.startswith("pass@") else name
            counted = truths.keys() - {one.run for one in group.left_out if one.metric == metric}
            assert estimate.step == 6 or name == "reward", seed
            if name != "loss":
                scores = [truths[run][estimate.step] for run in counted]
                values = [pass_at(int(name[-1]), one) if metric == "pass@k" else mean_score(one) for one in scores]
                assert (estimate.mean, estimate.n) == (pytest.approx(statistics.fmean(values)), len(values)), seed
        for one in group.evaluations:
            unscored = sum(scores.count(None) for scores in truths[one.run][6])
            size = experiment.problems, experiment.problems * experiment.samples, unscored
            assert (one.problems, one.samples, one.unscored) == size, seed
        given += "pass@2" in group.metrics
    # Giving no figure at all would pass the above.
    assert given >= 0.8 * len(seeds)
