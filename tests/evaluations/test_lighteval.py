import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hubpub import InputError, push_evaluations
from tests.evaluations.reading import read, reproduced, sample_rows
from tests.evaluations.results import SAMPLES, published

TIME = "2026-12-29T22-04-18.512774"
MODEL = "outputs/grpo/checkpoint-8"


class Output:
    """A copy of the sample of checkpoint 8, to edit."""

    def __init__(self, folder):
        self.folder = shutil.copytree(SAMPLES / "lighteval/evals", folder, ignore=shutil.ignore_patterns("*-16"))
        self.results = folder / f"results/{MODEL}/results_{TIME}.json"
        self.math = folder / f"details/{MODEL}/{TIME}/details_toy_math|0_{TIME}.parquet"
        self.document, self.rows = json.loads(self.results.read_text()), pq.read_table(self.math).to_pylist()
        self.general, self.config = self.document["config_general"], self.document["config_tasks"]["toy_math|0"]

    def task(self, name="toy_math"):
        self.results.write_text(json.dumps(self.document))
        pq.write_table(pa.Table.from_pylist(self.rows), self.math)
        return read(self.folder)[0][name]


@pytest.fixture
def output(tmp_path):
    return Output(tmp_path / "evals")


def write_old(folder, rows, model="lab/base", size=2, **general):
    """As 0.8 writes it."""
    key, metric = "custom|gpqa:diamond|5", "pass@1:4_samples"
    described = {"metric_name": [metric], "higher_is_better": {metric: False}, "category": "5"}
    document = {
        "config_general": {"lighteval_sha": "abcdef12", "model_name": model, "model_sha": "", **general},
        "results": {key: {metric: 0.5}, "custom|gpqa:_average|5": {metric: 0.5}, "all": {metric: 0.5}},
        "versions": {key: 1},
        "config_tasks": {key[:-2]: {"metric": [described], "original_num_docs": size, "effective_num_docs": 2}},
    }
    (results := folder / "results" / model).mkdir(parents=True)
    (results / f"results_{TIME}.json").write_text(json.dumps(document))
    (details := folder / "details" / model / TIME).mkdir(parents=True)
    pq.write_table(pa.Table.from_pylist(rows), details / f"details_{key}_{TIME}.parquet")
    return read(folder)[0]["custom|gpqa:diamond"]


def old_row(query, score):
    answers = {"predictions": ["A", "B"], "gold": ["A"], "choices": [], "gold_index": []}
    return {"example": query, "full_prompt": f"<user>{query}", "metrics": {"pass@1:4_samples": score}, **answers}


OLD_ROWS = [old_row("Which?\nA) x\nB) y", 0.25), old_row("Why?", 0.75)]


def test_the_sample_gives_its_true_values(tmp_path):
    pushed = push_evaluations(SAMPLES / "lighteval", to_dir=tmp_path, with_text=True)
    scores, samples = published(tmp_path), published(tmp_path, "evaluation_samples")
    blocks = (SAMPLES / "lighteval/TRUTH.txt").read_text().split("\nmodel ")[1:]
    expected = {}
    for step, block in zip((8, 16), blocks, strict=True):
        for task, text in re.findall(r"result (\S+)\|0 (.*)", block):
            (metric, value), (_, stderr) = json.loads(text).items()
            expected[step, task, metric] = value, stderr, 8
        for task, answers, text in re.findall(r"details (\S+)\|0 rows 8 .* first doc id 3 (\[.*\]) (.*)", block):
            rows = {row["problem_id"]: row for row in samples if (row["global_step"], row["task"]) == (step, task)}
            ((metric, value),) = json.loads(text).items()
            assert (sorted(rows), rows["3"][f"scores/{metric}"]) == (list("01234567"), value)
            assert rows["3"]["target"] == "38"
            assert json.loads(answers) in ([], [rows["3"]["completion"]])
            assert (rows["3"]["completion"] == "38") == bool(value)
    assert len(expected) == 4
    assert expected == {
        (row["global_step"], row["task"], row["metric"]): (row["value"], row["stderr"], row["problems"])
        for row in scores
    }
    facts = ("run_id", "partial", "higher_is_better", "shots", "repeats", "seed", "task_version", "harness_version")
    assert {tuple(row[key] for key in facts) for row in scores} == {("grpo", False, True, 0, 1, 42, "0", None)}
    assert len({(row["task"], row["problem_id"], row["problem_hash"]) for row in samples}) == 16
    assert [note for note in pushed.notes if "verage" in note] == ["Averages over tasks are left out: all."]


def test_settings(output):
    output.general["model_config"] |= {"revision": "step-8", "subfolder": "hf", "system_prompt": "Think."}
    output.general["model_config"]["generation_parameters"] |= {"max_new_tokens": 99, "seed": 7}
    output.config["metrics"].append({"metric_name": "pass@k:k=1&n=16", "category": "GENERATIVE"})
    math, choice = output.task(), output.task("toy_choice")
    assert (math.model, math.revision, math.subfolder) == (MODEL, "step-8", "hf")
    assert (math.result.seed, math.result.repeats, math.result.evaluated_at) == (7, 16, "2026-12-29T22:04:18")
    assert choice.result.sampling == {"system_prompt": "Think."}
    generation = {"max_new_tokens": 99, "stop_tokens": ["\n"], "temperature": 0, "seed": 7}
    assert math.result.sampling == {"system_prompt": "Think.", **generation}
    assert (reproduced(math), reproduced(choice)) == (["em"], ["acc"])


def test_litellms_provider_is_no_part_of_the_name(output):
    output.general["model_name"] = f"hosted_vllm/{MODEL}"
    output.general["model_config"] |= {"provider": None, "base_url": None}
    assert output.task().model == MODEL


@pytest.mark.parametrize(("limit", "rows", "is_partial"), [(4, 4, True), (8, 8, False), (100, 8, False)])
def test_only_a_limit_below_the_size_makes_it_partial(output, limit, rows, is_partial):
    output.general["max_samples"], output.rows = limit, output.rows[:rows]
    assert (output.task().result.problems, output.task().result.is_partial) == (rows, is_partial)
    shutil.rmtree(output.folder / "details")
    result = read(output.folder)[0]["toy_math"].result
    assert (result.problems, result.is_partial, result.sampling["limit.n"]) == (None, True, limit)


def test_ids_that_start_again_in_each_split(output):
    for number, row in enumerate(output.rows):
        row["doc"]["id"] = str(number % 4)
    rows = sample_rows(output.task())
    output.rows.reverse()
    assert sample_rows(output.task()) == rows
    assert (len({row["problem_id"] for row in rows}), reproduced(output.task())) == (8, ["em"])


def test_a_document_with_two_kinds_of_request_is_one_problem(output):
    output.config["metrics"].append({"metric_name": "acc", "category": "LOGPROBS"})
    output.document["results"]["toy_math|0"]["acc"] = 1
    output.rows += [row | {"metric": {"acc": 1}} for row in output.rows]
    task = output.task()
    assert (task.result.problems, len(sample_rows(task)), reproduced(task)) == (8, 8, ["em", "acc"])


def test_damaged_details_are_refused(output):
    del output.rows[-1]
    with pytest.raises(InputError, match="it has 7 problems, which are not all") as raised:
        sample_rows(output.task())
    assert raised.value.path == output.math
    output.math.write_bytes(output.math.read_bytes()[:-9])
    with pytest.raises(InputError, match="cut short") as raised:
        read(output.folder)
    assert raised.value.path == output.math


@pytest.mark.parametrize(("size", "note"), [(None, "have no results file"), (0, "cut short"), (4200, "cut short")])
def test_a_killed_run_gives_no_score(output, size, note):
    output.results.write_bytes(output.results.read_bytes()[:size])
    if size is None:
        output.results.unlink()
    tasks, (given,) = read(output.folder)
    assert not tasks
    assert note in given


def test_results_in_a_folder_of_the_users_choice(output):
    (output.folder / "mine").mkdir()
    output.results.rename(output.folder / "mine" / output.results.name)
    tasks, notes = read(output.folder)
    assert (reproduced(tasks["toy_math"]), notes) == (["em"], ["Averages over tasks are left out: all."])


@pytest.mark.parametrize("stored", [lambda value: value, str], ids=["0.8", "0.6"])
def test_old_releases(tmp_path, stored):
    rows = [{key: stored(value) for key, value in row.items()} for row in OLD_ROWS]
    task = write_old(tmp_path, rows, size=9, model_sha="0a1b2c3", generation_parameters={"top_p": 0.9, "top_k": None})
    result = task.result
    assert (task.model, task.revision, result.harness_version) == ("lab/base", "0a1b2c3", "abcdef12")
    assert (result.shots, result.task_version, result.repeats, result.problems, result.is_partial) == (
        5,
        "1",
        4,
        2,
        True,
    )
    assert (result.sampling, result.scores[0].higher_is_better) == ({"top_p": 0.9}, False)
    assert reproduced(task) == ["pass@1:4_samples"]
    assert ("<user>Why?", "A", '["A", "B"]') in [(r["prompt"], r["target"], r["completion"]) for r in sample_rows(task)]
    assert read(tmp_path)[1] == ["Averages over tasks are left out: custom|gpqa:_average|5, all."]


def test_the_first_leaderboards_files(tmp_path):
    key = "harness|arc:challenge|25"
    document = {
        "results": {key: {"acc": 0.5}},
        "config": {"lighteval_sha": "", "model_name": "lab/base"},
        "config_tasks": {"harness|arc:challenge": "LM Harness task"},
    }
    (tmp_path / f"results_{TIME}.json").write_text(json.dumps(document))
    (tmp_path / TIME).mkdir()
    rows = [{"example": "Which?", "acc": 1.0}, {"example": "Why?", "acc": 0.0}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / TIME / f"details_{key}_{TIME}.parquet")
    task = read(tmp_path)[0]["harness|arc:challenge"]
    assert (task.model, task.result.shots, task.result.problems, reproduced(task)) == ("lab/base", 25, 2, ["acc"])


def test_problems_without_ids(tmp_path):
    def ids(name, rows, **general):
        return [(row["problem_id"], row["repeat"]) for row in sample_rows(write_old(tmp_path / name, rows, **general))]

    first, second = (problem for problem, _ in ids("plain", OLD_ROWS))
    assert ids("shuffled", [OLD_ROWS[1], old_row("Which?\nA) y\nB) x", 0.25)]) == [(first, 0), (second, 0)]
    assert ids("seeds", OLD_ROWS * 2, num_fewshot_seeds=2) == [(first, 0), (first, 1), (second, 0), (second, 1)]
    assert len({problem for problem, _ in ids("twins", [OLD_ROWS[0]] * 2)}) == 2
    with pytest.raises(InputError, match="it has 1 problem,"):
        ids("short", OLD_ROWS[:1])


def test_a_path_that_was_logged_with_underscores(tmp_path):
    (weights := tmp_path / "outputs/grpo_v2/checkpoint-8").mkdir(parents=True)
    names = ("outputs_grpo_v2_checkpoint-8", str(weights).replace("/", "_"), "_home_alice_run_checkpoint-8")
    models = [write_old(tmp_path / str(number), OLD_ROWS, name).model for number, name in enumerate(names)]
    assert models == ["outputs/grpo_v2/checkpoint-8", str(weights), None]


@pytest.mark.parametrize(("model", "name"), [("lab/base", "lab/base"), (MODEL, "grpo/checkpoint-8")])
def test_an_output_folder_is_not_the_model_that_it_is_named_after(tmp_path, model, name):
    for folder in ("evals", f"evals/{model}"):
        write_old(tmp_path / folder, OLD_ROWS, model, start_time=folder, model_sha="0a1b2c3")
    assert {one.model for one in push_evaluations(tmp_path / "evals", to_dir=tmp_path / "repo").evaluations} == {name}


def test_revisions_that_were_not_recorded_are_not_averaged(tmp_path):
    for step in (1, 2):
        write_old(tmp_path / f"evals/{step}", OLD_ROWS, start_time=step)
    (second,) = (tmp_path / "evals/2").rglob("*.json")
    second.write_text(second.read_text().replace("0.5", "0.75"))
    with pytest.raises(InputError, match="did not record the revision"):
        push_evaluations(tmp_path / "evals", to_dir=tmp_path / "repo")
    assert len(push_evaluations(tmp_path / "evals", to_dir=tmp_path / "repo", model="lab/base").evaluations) == 2
