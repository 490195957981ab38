"""`push-checkpoint --evaluations`: whose a result is, and what the card, the manifest and the Hub's folder say."""

import json
import os
import shutil

import pytest
import yaml
from huggingface_hub import HfApi, ModelCard, hf_hub_download, parse_eval_result_entries

from hubpub import InputError, push_checkpoint, release, verify
from tests.checkpoints.models import TOKEN, TRL, copy, edit_json, flip_last_bit, read, refused
from tests.checkpoints.trainings import saved
from tests.evaluations.results import write_lm_eval
from tests.folders import write
from tests.generations.conftest import quick_curves  # noqa: F401

BASE, EIGHT, SIXTEEN = [1, 0, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0]
RUN = "outputs/grpo"
AT_8, AT_16 = f"{RUN}/checkpoint-8", f"{RUN}/checkpoint-16"
ON_HUB = "sums=lab/sums:default:x100"
OURS = ".eval_results/hubpub.yaml"


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained(tmp_path / RUN, 8)
    flip_last_bit(trained(tmp_path / RUN, 16) / "model.safetensors")
    return tmp_path


def trained(run, step, loss=0.5):
    return saved(run, step, [{"step": 1, "loss": loss}])


def evaluate(work, model, scores, task="sums", folder="evals", **more):
    return write_lm_eval(work / folder, model, {task: scores}, **more)


def push(source=AT_8, **flags):
    return push_checkpoint(source, **{"to_dir": "out", "base_model": "lab/base", "evaluations": "evals", **flags})


def table(card):
    lines = card.read_text().partition("## Benchmarks")[2].partition("\n## ")[0].splitlines()
    header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if line.startswith("|"))
    return {(row[0], row[2]): dict(zip(header, row, strict=True)) for row in rows}


def indexed(card):
    results = ModelCard(card.read_text()).data.eval_results or []
    return {(result.dataset_name, result.metric_name): result.metric_value for result in results}


@pytest.mark.slow
def test_the_card_compares_with_the_base_and_later_pushes_add_to_it(work):
    card = work / "out/README.md"
    evaluate(work, str(work / AT_8), EIGHT)
    evaluate(work, AT_8, [1, 1], "limited", of=50)
    evaluate(work, AT_16, SIXTEEN)
    assert "--baseline" in " ".join(push().notes)
    evaluate(work, "lab/base", BASE, folder="later")
    result = push(evaluations="later")
    assert set(result.updated) == {"README.md", "release_manifest.json"}
    row = table(card)["sums", "this model"]
    assert [row[key] for key in ("Score", "Difference", "Gained", "Lost")] == ["0.750", "+0.500", "2", "0"]
    assert table(card)["sums", "lab/base"]["Score"] == "0.250"
    assert ("limited (partial: 2)", "this model") in table(card)
    assert indexed(card) == {("sums", "acc"): 0.75}
    assert not push().changed and not push(evaluations=()).changed and verify("out").ok
    text = card.read_text() + (work / "out/release_manifest.json").read_text()
    assert not any(private in text for private in (str(work), "outputs", "Question", "Answer"))
    evaluate(work, AT_8, BASE, folder="again")
    push(evaluations="again")
    assert indexed(card) == {("sums", "acc"): 0.5}
    push(evaluations="again", replace=True)
    assert indexed(card) == {("sums", "acc"): 0.25}


def test_other_weights_get_no_scores_and_the_owner_keeps_theirs(work):
    card, metric = work / "out/README.md", {"type": "acc", "value": 9, "name": "own"}
    own = {"task": {"type": "text-generation"}, "dataset": {"name": "sums", "type": "sums"}, "metrics": [metric]}
    write(card, f"---\n{yaml.dump({'model-index': [{'name': 'mine', 'results': [own]}]})}---\n")
    write(theirs := work / "out/.eval_results/mine.yaml", "[]\n")
    evaluate(work, AT_8, EIGHT)
    push(hub_benchmark=ON_HUB, dtype="float16")
    assert "before they were converted to float16" in card.read_text()
    (entry,) = parse_eval_result_entries(yaml.safe_load((work / "out" / OURS).read_text()))
    assert (entry.dataset_id, entry.task_id, entry.value) == ("lab/sums", "default", 75)
    assert not push(evaluations=(), dtype="float16").changed and verify("out").ok
    # This merges the entries.
    ModelCard(card.read_text()).save(card)
    assert indexed(card) == {("sums", "own"): 9, ("sums", "acc"): 0.75}
    flip_last_bit(work / AT_8 / "model.safetensors")
    for _ in range(2):
        with pytest.raises(InputError, match="of other weights"):
            push(replace=True)
        push(replace=True, evaluations=())
    assert indexed(card) == {("sums", "own"): 9} and "Benchmarks" not in card.read_text()
    assert list(theirs.parent.iterdir()) == [theirs] and verify("out").ok


def test_verify_catches_an_edited_score(work):
    evaluate(work, AT_8, EIGHT)
    push(hub_benchmark=ON_HUB)
    for name, old, new in ((OURS, "75", "95"), ("release_manifest.json", "0.75", "0.95")):
        (work / "out" / name).write_text((work / "out" / name).read_text().replace(old, new))
    assert {problem.path for problem in verify("out").problems} == {OURS, "release_manifest.json"}


@pytest.mark.parametrize(
    ("model", "doubt"),
    [
        ("/cluster/jobs/grpo/checkpoint-8", None),
        (f"{AT_8}/merged", None),
        (f"{AT_8}-awq", "other weights of the step"),
        ("/cluster/grpo/checkpoint-16", "They are of: /cluster/grpo/checkpoint-16"),
        ("/cluster/rloo/checkpoint-8", "They are of"),
        ("old/grpo/checkpoint-8", "another training"),
        ("/cluster/old/grpo/checkpoint-8", "another run of that name"),
        ("served", "--evaluated-as"),
    ],
)
def test_a_result_needs_evidence(work, model, doubt):
    trained(work / "old/grpo", 8, loss=0.7)
    evaluate(work, model, EIGHT)
    if doubt:
        assert doubt in refused(AT_8, work / "out", evaluations="evals")
    if doubt is None or model == "served":
        push(evaluated_as=[model] if doubt else [])
        assert indexed(work / "out/README.md") == {("sums", "acc"): 0.75}


def test_weights_that_were_saved_again_lose_the_folders_evaluation(work):
    results = evaluate(work, AT_8, EIGHT)
    os.utime(results, (json.loads(results.read_text())["date"],) * 2)
    assert "newer than the evaluation" in refused(AT_8, work / "out", evaluations="evals")


def test_an_adapter_is_compared_with_its_local_base(work):
    adapter = copy(TRL / "trl-lora/checkpoint-4", work / "lora/checkpoint-4")
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/data/sft/checkpoint-500")
    for model, scores in ((adapter, EIGHT), ("/data/sft/checkpoint-500", BASE), ("/data/dpo/checkpoint-500", SIXTEEN)):
        evaluate(work, str(model), scores)
    push(adapter)
    scores = {model: row["Score"] for (_, model), row in table(work / "out/README.md").items()}
    assert scores == {"sft/checkpoint-500": "0.250", "this model": "0.750"}


def test_a_benchmark_picks_the_best_among_equal_conditions(work):
    trained(work / RUN, 24), trained(work / RUN, 32)
    evaluate(work, AT_8, EIGHT), evaluate(work, AT_16, SIXTEEN)
    evaluate(work, f"{RUN}/checkpoint-24", [1, 1], of=4)
    result = push(RUN, best_by="sums", layout="root")
    assert [checkpoint.step for checkpoint in result.checkpoints] == [8]
    assert "no result on sums/acc: grpo@32" in (notes := " ".join(result.notes)) and "conditions: grpo@24" in notes
    push(replace=True, evaluations=())
    assert "best of 2 on sums/acc, so its score there is optimistic" in (work / "out/README.md").read_text()
    assert push(RUN, best_by="min:sums/acc", dry_run=True).checkpoints[0].step == 16
    evaluate(work, AT_8, EIGHT, shots=5), evaluate(work, AT_16, SIXTEEN, shots=5)
    assert "different conditions" in refused(RUN, work / "other", evaluations="evals", best_by="sums")


@pytest.mark.parametrize(
    ("source", "task", "flags", "message"),
    [
        (AT_8, "sums", {"hub_benchmark": "sums=lab/sums:default"}, "SCALE is x100"),
        (AT_8, "sums", {"hub_benchmark": ON_HUB}, "partial"),
        (AT_8, "sum", {"hub_benchmark": ON_HUB}, "Did you mean `sum/acc`"),
        (RUN, "sums", {"hub_benchmark": ON_HUB}, "--layout root"),
        (AT_8, "sums", {"baseline": AT_8}, "itself"),
        (RUN, "sums", {"evaluated_as": AT_8}, "for one checkpoint"),
        (AT_8, TOKEN, {}, "looks like a secret"),
    ],
)
def test_refusals(work, source, task, flags, message):
    evaluate(work, AT_8, EIGHT, task, of=9)
    assert message in refused(source, work / "out", evaluations="evals", **flags)


@pytest.mark.slow
def test_a_collection_and_its_branches_take_results_of_the_repo_itself(work, hub):
    def card(revision="main"):
        return work / hf_hub_download("lab/steps", "README.md", revision=revision)

    flags = {"to_dir": None, "repo_id": "lab/steps", "branches": True}
    evaluate(work, "lab/base", BASE), evaluate(work, AT_8, EIGHT)
    push(RUN, **flags)
    evaluate(work, "lab/steps", SIXTEEN, revision="grpo-step-16")
    assert not any(path.endswith(".safetensors") for path in push(RUN, **flags).updated)
    assert indexed(card()) == {("sums", "acc (grpo/global_step_8)"): 0.75, ("sums", "acc (grpo/global_step_16)"): 0.5}
    assert [row["Difference"] for row in table(card()).values()] == ["", "+0.500", "+0.250"]
    assert indexed(card("grpo-step-16")) == {("sums", "acc"): 0.5}
    assert table(card("grpo-step-16"))["sums", "this model"]["Lost"] == "1"
    for revision in ("main", "grpo-step-8"):
        path = ".eval_results/mine.yaml"
        HfApi().upload_file(path_or_fileobj=b"[]\n", path_in_repo=path, repo_id="lab/steps", revision=revision)
    assert not push(RUN, **flags).changed and release("v1", model="lab/steps").ok
    shutil.copyfile(work / AT_8 / "model.safetensors", work / AT_16 / "model.safetensors")
    evaluate(work, "lab/steps", SIXTEEN, "other", revision="grpo-step-16")
    for _ in range(2):
        push(RUN, replace=True, **flags)
        assert indexed(card("grpo-step-16")) == {}
    assert "benchmarks" not in read(work / hf_hub_download("lab/steps", "grpo/global_step_16/release_manifest.json"))


def test_a_result_of_the_converted_release_is_not_said_to_be_of_its_source(work):
    push(evaluations=(), dtype="float16")
    evaluate(work, "out", EIGHT), evaluate(work, "/models/base", BASE)
    push(dtype="float16")
    assert table(card := work / "out/README.md")["sums", "this model"]["Difference"] == "+0.500"
    assert "converted" not in card.read_text()


def test_a_path_of_another_machine_fits_no_retrained_run(work):
    evaluate(work, "/cluster/grpo/checkpoint-8", EIGHT), evaluate(work, "/data/sft", BASE)
    write(work / RUN / "run_summary.json", '{"source_model": "/data/sft"}')
    push(RUN, base_model=None)
    assert table(work / "out/README.md")["sums", "sft"]["Score"] == "0.250"
    shutil.rmtree(work / RUN)
    trained(work / RUN, 8, loss=0.7)
    with pytest.raises(InputError, match="another training of that name"):
        push(RUN)
