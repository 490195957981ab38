import hashlib
import json
import re
import shutil

import pytest

from hubpub import InputError, push_evaluations
from tests.evaluations.reading import read, reproduced, sample_rows
from tests.evaluations.results import SAMPLES, published

TIME = "2026-12-29T21-54-54.590522"


class Output:
    """A copy of the sample of checkpoint 8, to edit."""

    def __init__(self, folder):
        self.folder = shutil.copytree(SAMPLES / "lm-eval/evals/outputs__grpo__checkpoint-8", folder)
        self.results, self.math = folder / f"results_{TIME}.json", folder / f"samples_toy_math_{TIME}.jsonl"
        self.document = json.loads(self.results.read_text())
        self.lines = [json.loads(line) for line in self.math.read_text().splitlines()]

    def save(self):
        self.results.write_text(json.dumps(self.document, indent=2))
        self.math.write_text("".join(json.dumps(line) + "\n" for line in self.lines))
        return self.folder

    def task(self, name="toy_math"):
        return read(self.save())[0][name]


@pytest.fixture
def output(tmp_path):
    return Output(tmp_path / "evals")


def test_the_sample_gives_its_true_values(tmp_path):
    pushed = push_evaluations(SAMPLES / "lm-eval", to_dir=tmp_path, with_text=True)
    scores, samples = published(tmp_path), published(tmp_path, "evaluation_samples")
    blocks = (SAMPLES / "lm-eval/TRUTH.txt").read_text().split("\nlm-eval run")[1:]
    expected = {}
    for step, block in zip((8, 16), blocks, strict=True):
        sizes = json.loads(re.search(r"n-samples (.*)", block)[1])
        for task, text in re.findall(r"result (\S+) (.*)", block):
            values = json.loads(text)
            for key in (key for key in values if "," in key and "_stderr" not in key):
                stderr = values[key.replace(",", "_stderr,")]
                expected[step, task, key.removesuffix(",none")] = values[key], stderr, sizes[task]["effective"]
        for task, documents in re.findall(r"samples (\S+) rows \d+ documents (\d+)", block):
            ids = [row["problem_id"] for row in samples if (row["global_step"], row["task"]) == (step, task)]
            assert sorted(ids) == list(map(str, range(int(documents))))
    assert len(expected) == 8
    assert expected == {
        (row["global_step"], row["task"], row["metric"]): (row["value"], row["stderr"], row["problems"])
        for row in scores
    }
    facts = ("run_id", "partial", "higher_is_better", "shots", "repeats", "seed", "task_version", "harness_version")
    assert {tuple(row[key] for key in facts) for row in scores} == {("grpo", False, True, 0, 1, 1234, "1.0", "0.4.13")}
    first = {(row["global_step"], row["task"]): row for row in samples if row["problem_id"] == "0"}
    assert {key: (row["target"], row["completion"]) for key, row in first.items()} == {
        (step, task): texts
        for step in (8, 16)
        for task, texts in (("toy_math", ("8", "3 plus 5 is 8.\n#### 8")), ("toy_choice", ("8", "0")))
    }
    assert first[8, "toy_math"]["problem_hash"] == first[16, "toy_math"]["problem_hash"]
    assert len(pushed.evaluations) == 4


def test_each_score_is_the_mean_of_its_column(output):
    assert reproduced(output.task()) == ["exact_match,strict-match", "exact_match,flexible-extract"]
    assert reproduced(output.task("toy_choice")) == ["acc", "acc_norm"]
    assert output.task().result.evaluated_at == "2026-12-29T21:54:46+00:00"


def test_lines_that_do_not_name_their_filter(output):
    whole = sample_rows(output.task())
    output.lines = [
        {k: v for k, v in line.items() if k not in ("filter", "metrics", "doc_hash")} for line in output.lines
    ]
    assert sample_rows(output.task()) == whole


def test_groups_and_what_is_no_score_are_left_out(output):
    results = output.document["results"]
    results |= {"suite": {"acc,none": 0.5}, "heading": {" ": " ", "alias": "heading"}}
    results["toy_choice"] |= {"acc_stderr,none": "N/A", "words,none": ["a"], "acc_norm,none": "0.25"}
    results["toy_math"] = {"alias": "toy_math", "bypass,strict-match": 999, "bypass_stderr,strict-match": "N/A"}
    output.document["group_subtasks"] = {"suite": ["toy_choice"], "toy_math": []}
    tasks, notes = read(output.save())
    assert {task: [(s.metric, s.value, s.stderr) for s in one.result.scores] for task, one in tasks.items()} == {
        "toy_math": [],
        "toy_choice": [("acc", 1 / 6, None), ("acc_norm", 0.25, 0)],
    }
    assert notes == [
        "Averages over tasks are left out: suite, heading.",
        "An evaluation with --predict_only gives no score.",
        "words,none of toy_choice is not a number, and is left out.",
    ]


@pytest.mark.parametrize(("limit", "original", "is_partial"), [(10, 50, True), (None, 50, True), (500, 10, False)])
def test_only_fewer_problems_make_it_partial(output, limit, original, is_partial):
    output.document["config"]["limit"] = limit
    output.document["n-samples"]["toy_math"]["original"] = original
    assert (output.task().result.problems, output.task().result.is_partial) == (10, is_partial)


def test_chosen_samples_that_the_sizes_overlook(output):
    """As 0.4.9 writes a run with --samples."""
    output.lines = [line for line in output.lines if line["doc_id"] in (1, 4, 7)]
    hashes = "".join(line["doc_hash"] + line["prompt_hash"] + line["target_hash"] for line in output.lines)
    output.document["task_hashes"]["toy_math"] = hashlib.sha256(hashes.encode()).hexdigest()
    del output.document["results"]["toy_math"]["sample_len"]
    task = output.task()
    assert (task.result.problems, task.result.is_partial, len(sample_rows(task))) == (3, True, 3)


@pytest.mark.parametrize(
    ("model_args", "expected"),
    [
        ({"pretrained": "lab/base", "revision": 1000, "subfolder": "hf"}, ("lab/base", "1000", "hf")),
        ("pretrained=lab/base,revision=0123456,peft=None", ("lab/base", "0123456", None)),
        ("pretrained=lab/base,subfolder=hf,peft=lab/lora,revision=step-8", ("lab/lora", "step-8", None)),
        ({"pretrained": "lab/base", "delta": "out/delta"}, ("out/delta", None, None)),
        ("pretrained=lab/base,revision=v2,lora_local_path=out/lr=1e-5/lora", ("out/lr=1e-5/lora", None, None)),
        ("base_url=http://localhost/v1,model=served", ("served", None, None)),
        (None, (None, None, None)),
    ],
)
def test_the_evaluated_model(output, model_args, expected):
    output.document["config"]["model_args"] = model_args
    output.document["model_name"] = "k3x9q2ab"
    task = output.task()
    assert (task.model, task.revision, task.subfolder) == expected


def test_sampling_has_what_decides_the_answers_and_no_other_argument(output, tmp_path):
    output.document |= {"chat_template": "", "system_instruction": "Think.", "fewshot_as_multiturn": True}
    output.document["n-shot"]["toy_choice"] = 5
    output.document["config"] |= {
        "model_args": "pretrained=lab/base,enable_thinking=False,max_gen_toks=99,seed=7,api_key=hunter2,dtype=auto",
        "gen_kwargs": "do_sample=True,temperature=0.6",
    }
    push_evaluations(output.save(), to_dir=tmp_path / "repo")
    rows = published(tmp_path / "repo")
    prompting = {"chat_template": True, "system_prompt": "Think.", "enable_thinking": False}
    assert {row["task"]: json.loads(row["sampling"]) for row in rows} == {
        "toy_choice": prompting | {"fewshot_as_multiturn": True},
        "toy_math": prompting | {"do_sample": True, "temperature": 0.6, "max_gen_toks": 99, "until": ["Question:"]},
    }
    assert {row["seed"] for row in rows} == {7}
    assert not any(b"hunter2" in path.read_bytes() for path in (tmp_path / "repo").rglob("*") if path.is_file())


def test_repeats_share_their_problems_row(output):
    output.document["configs"]["toy_math"]["repeats"] = 2
    output.lines = [line | {"resps": [["a", "b"]]} for line in output.lines]
    task = output.task()
    assert (task.result.repeats, [row["completion"] for row in sample_rows(task)]) == (2, ['["a", "b"]'] * 10)


def test_choices_whose_contexts_differ(output):
    output.document["configs"]["toy_math"]["output_type"] = "multiple_choice"
    arguments = {f"gen_args_{n}": {"arg_1": " won.", "arg_0": f"So {name}"} for n, name in enumerate(("Al", "Bo"))}
    choice = {"arguments": arguments, "resps": [[["-9", "False"]], [["-1", "False"]]], "target": "won."}
    output.lines = [line | choice for line in output.lines]
    row = sample_rows(output.task())[0]
    assert (row["prompt"], row["completion"], row["target"]) == ("So ", "Bo won.", "won.")


def test_files_pair_by_time_and_whole_task_name(output):
    whole = sample_rows(output.task())
    output.results.rename(output.folder / f"x_{TIME}.json")
    (output.folder / f"samples_toy_math_hard_{TIME}.jsonl").write_text("{}")
    (output.folder / "samples_toy_math_2027-01-01T00-00-00.000001.jsonl").write_text("{}")
    tasks, (note,) = read(output.folder)
    assert sample_rows(tasks["toy_math"]) == whole
    assert "the samples of 2027-01-01T00-00-00.000001 have no results file" in note
    assert list(read(output.math)[0]) == ["toy_math"]


@pytest.mark.parametrize("size", [0, 9, 300, 5000])
def test_a_cut_results_file_gives_no_score(output, tmp_path, size):
    output.results.write_bytes(output.results.read_bytes()[:size])
    with pytest.raises(InputError, match=r"no score to publish.*empty or cut short"):
        push_evaluations(output.folder, to_dir=tmp_path / "repo")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "it has 0 whole problems, but 10 were scored"),
        (lambda text: text[:-20], "it has 9 whole problems, but 10 were scored"),
        (lambda text: text * 2, "line 21: it repeats problem 0"),
        (lambda text: "{\n" + text, "line 1: it is not valid JSON"),
        (lambda text: "{}\n" + text, "line 1: not as lm-eval writes it"),
    ],
)
def test_damaged_samples_are_refused(output, damage, cause):
    output.math.write_text(damage(output.math.read_text()))
    with pytest.raises(InputError, match=cause) as raised:
        sample_rows(read(output.folder)[0]["toy_math"])
    assert raised.value.path == output.math


def test_what_simple_evaluate_returned(output, tmp_path):
    whole = sample_rows(output.task())
    lines = [line | {"arguments": [list(line["arguments"]["gen_args_0"].values())]} for line in output.lines]
    (path := tmp_path / "saved.json").write_text(
        json.dumps(output.document | {"samples": {"toy_math": lines}}, sort_keys=True)
    )
    assert sample_rows(read(path)[0]["toy_math"]) == whole


def test_version_0_3(tmp_path):
    config = {"model_args": "pretrained=lab/base,revision=step8", "num_fewshot": 5, "limit": 9, "bootstrap_iters": 1}
    document = {"results": {"wsc": {"acc": 0.5, "acc_stderr": 0.1}}, "versions": {"wsc": 0}, "config": config}
    (tmp_path / "old.json").write_text(json.dumps(document))
    result = read(tmp_path)[0]["wsc"].result
    assert [(score.metric, score.value, score.stderr) for score in result.scores] == [("acc", 0.5, 0.1)]
    assert (result.shots, result.task_version, result.is_partial, result.sampling) == (5, "0", True, {"limit.n": 9})


@pytest.mark.parametrize(
    "text",
    [
        '{"results": {"task": {"acc": 0.5}}}',
        '{"results": {"AIME24": {"accuracy_avg": 0.5}}, "config": {"bootstrap_iters": 1}}',
        '{"results": {"mme": {"alias": "mme"}}, "n-shot": {}, "date": "20260101_1200"}',
        '{"mine": {"results": {"task": {"alias": "task"}}, "n-shot": {}}}',
        '{"n-shot": 1}\n{"n-shot": 2}\n',
    ],
)
def test_other_programs_files_are_not_taken(output, text):
    (output.folder / "results.json").write_text(text)
    tasks, notes = read(output.folder)
    assert (list(tasks), notes) == (["toy_math", "toy_choice"], [])
