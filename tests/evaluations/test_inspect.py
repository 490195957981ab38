"""Inspect's logs: the real samples, and logs written here as Inspect writes them."""

import json
import re
import struct
import zipfile
import zlib

import pyarrow as pa
import pytest

import hubpub
from hubpub.formats import limits, zip_documents
from tests.evaluations.results import SAMPLES, published

LOGS = SAMPLES / "inspect-ai"
IMAGE = "data:image/png;base64,iVBORw0KGgo="


def metrics(**values):
    return {name: {"name": name, "value": value} for name, value in values.items()}


def sample(id, value="C", epoch=1, **more):
    return {"id": id, "epoch": epoch, "input": f"Q{id}", "target": "1", "scores": {"match": {"value": value}}} | more


def log(*, samples=None, scores=None, status="success", **spec):
    samples = samples or [sample(1), sample(2, "I")]
    ids = list(dict.fromkeys(one["id"] for one in samples))
    spec = {"eval_id": "a", "created": "2026-01-01T00:00:00+00:00", "task": "sums", "model": "hf/lab/base"} | spec
    return {
        "version": 2,
        "status": status,
        "eval": {"dataset": {"samples": 2, "sample_ids": ids}} | spec,
        "results": {
            "total_samples": len(samples),
            "completed_samples": sum("error" not in one for one in samples),
            "scores": scores or [{"name": "match", "scorer": "match", "metrics": metrics(accuracy=0.5)}],
        },
        "samples": samples,
    }


def write_eval(path, document, *, without=(), more=()):
    """Each member is two zstd frames."""
    samples = document["samples"]
    members = {"_journal/start.json": {}, **{f"samples/{one['id']}_epoch_{one['epoch']}.json": one for one in samples}}
    kept = ("id", "epoch", "input", "target", "scores")
    members["summaries.json"] = [{key: one.get(key) for key in kept} for one in samples]
    members |= {"header.json": document | {"samples": None}, **dict.fromkeys(more, 0)}
    with zipfile.ZipFile(path, "w") as archive:
        for name in (name for name in members if name not in without):
            content = json.dumps(members[name]).encode()
            archive.writestr(name, b"".join(pa.compress(part, "zstd", True) for part in (content[:1], content[1:])))
            entry = archive.getinfo(name)
            entry.compress_type, entry.file_size, entry.CRC = 93, len(content), zlib.crc32(content)
    return path


@pytest.fixture
def push(tmp_path):
    def push(*documents, **options):
        for number, document in enumerate(documents):
            (tmp_path / f"{number}.json").write_text(json.dumps(document))
        return hubpub.push_evaluations(list(tmp_path.glob("*.*")), to_dir=tmp_path / "out", **options)

    return push


def test_the_samples_give_every_value_of_their_truth(tmp_path):
    hubpub.push_evaluations(LOGS, to_dir=tmp_path, with_text=True)
    scores = {(row["global_step"], row["metric"]): row for row in published(tmp_path)}
    rows = {
        (row["global_step"], row["problem_id"], row["repeat"]): row for row in published(tmp_path, "evaluation_samples")
    }
    assert (len(scores), len(rows)) == (4, 24)
    for part in (LOGS / "TRUTH.txt").read_text().split("\nlogs/")[1:]:
        step = int(re.search(r"checkpoint-(\d+)", part)[1])
        for reducer, value, stderr in re.findall(r"reducer (\w+) \{'accuracy': (.+), 'stderr': (.+)}", part):
            name = "match" if reducer == "mean" else f"match/{reducer}"
            row = scores.pop((step, f"{name}/accuracy"))
            assert (row["value"], row["stderr"], row["run_id"]) == (float(value), float(stderr), "grpo")
            assert (row["task"], row["problems"], row["repeats"], row["partial"]) == ("toy_math", 6, 2, False)
            column = [one[f"scores/{name}"] for key, one in rows.items() if key[0] == step]
            assert sum(column) / 12 == pytest.approx(float(value))
        for id, epoch, answer, letter in re.findall(r"sample (\d) epoch (\d) '(.+)' \{'match': '(.)'", part):
            row = rows.pop((step, id, int(epoch) - 1))
            assert (row["completion"], row["scores/match"]) == (answer, letter == "C")
    assert not scores and not rows


def test_zstd_deflate_and_json_are_one_evaluation(push, tmp_path):
    document = log(samples=[sample("a/1"), sample("b", "I")])
    write_eval(tmp_path / "zstd.eval", document, without=["summaries.json"])
    with zipfile.ZipFile(tmp_path / "old.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("header.json", json.dumps(document))
        archive.writestr("summaries.json", json.dumps(document["samples"]))
    (tmp_path / "other.eval").write_text("not Inspect's")
    for name in ("zstd.eval", "old.eval"):
        hubpub.push_evaluations(tmp_path / name, to_dir=tmp_path / f"out/{name}")
    (tmp_path / "log.json").write_text(json.dumps(document))
    assert len(hubpub.push_evaluations(tmp_path, to_dir=tmp_path / "out/all").evaluations) == 1
    first, *others = (published(folder, "evaluation_samples") for folder in (tmp_path / "out").iterdir())
    assert [row["problem_id"] for row in first] == ["a/1", "b"] and others == [first, first]


def test_dicts_letters_and_groups(push, tmp_path):
    values = [{"right": True, "grade": "P", "why": "secret text"}, {"right": "no", "grade": "N", "why": None}]
    by_kind = {"metric": {"name": "accuracy"}, "group_key": "kind"}
    grouped = {
        "x": {"name": "x", "value": 1, "params": by_kind},
        "x2": {"name": "x", "value": 0.3, "params": by_kind | {"metric": {"name": "stderr"}}},
    }
    scores = [
        {"name": "right", "scorer": "match", "metrics": metrics(mean=0.5, stderr=0.1, std=0.7) | grouped},
        {"name": "grade", "scorer": "match", "metrics": metrics(mean=0.25)},
    ]
    result = push(log(samples=[sample(1, values[0]), sample(2, values[1])], scores=scores))
    assert {row["metric"]: (row["value"], row["stderr"]) for row in published(tmp_path / "out")} == {
        "match/right/mean": (0.5, 0.1),
        "match/right/std": (0.7, None),
        "match/right/x": (1, 0.3),
        "match/grade/mean": (0.25, None),
    }
    rows = published(tmp_path / "out", "evaluation_samples")
    assert [(row["scores/match/right"], row["scores/match/grade"]) for row in rows] == [(1, 0.5), (0, 0)]
    assert "secret text" not in str(rows) and any("scores/match/why" in note for note in result.notes)


def test_text_has_its_attachments_and_no_image(push, tmp_path):
    content = [{"type": "text", "text": "attachment://a"}, {"type": "image", "image": "attachment://b"}]
    output = {"choices": [{"message": {"content": f"Look: {IMAGE}"}}]}
    full = sample(
        1, input=[{"role": "user", "content": content}], output=output, attachments={"a": "What?", "b": IMAGE}
    )
    write_eval(tmp_path / "a.eval", log(samples=[full, sample(2, "I")]))
    push(with_text=True)
    row = published(tmp_path / "out", "evaluation_samples")[0]
    assert (row["prompt"], row["completion"]) == ("What?\n(Image)", "Look: (image/png)")


def test_a_hash_is_the_same_from_a_summary_and_with_shuffled_choices(push, tmp_path):
    whole, cut = "x" * 6000, "x" * 5120 + "...\n(content truncated)"
    samples = [[sample(1, input=text, target=target), sample(2)] for text, target in ((whole, "A"), (cut, "B"))]
    push(log(samples=samples[0]), log(samples=samples[1], model="hf/lab/other"))
    assert len({row["problem_hash"] for row in published(tmp_path / "out", "evaluation_samples")}) == 2


def test_the_model_is_the_weights_that_answered(push):
    models = {
        ("lab/a", "v2"): {"model": "hf/lab/a", "model_args": {"revision": "v2"}},
        ("grpo/checkpoint-8", None): {"model": "hf/local", "model_args": {"model_path": "/x/grpo/checkpoint-8"}},
        ("lab/lora", "v3"): {"model": "vllm/lab/base:lab/lora@v3"},
        ("lab/b", None): {"model": "openai-api/mine/lab/b"},
        ("gpt-4o", None): {"model": "openai/azure/gpt-4o"},
    }
    assert {(one.model, one.revision) for one in push(*(log(**one) for one in models.values())).evaluations} == {
        *models
    }


def test_other_arguments_stay_apart_and_private(push, tmp_path):
    private = {"model_base_url": "http://ada.corp", "model_args": {"user": "ada"}, "metadata": {"by": "ada"}}
    settings = {"temperature": 0.6, "seed": 3, "max_connections": 9, "extra_headers": {"n": "ada"}}
    arguments = [{"data": "/ada/a", "api_key": "1"}, {"data": "/ada/a", "api_key": "2"}, {"data": "/ada/b"}]
    arguments.append({"subset": "algebra", "fewshot": 5})
    specs = [{"eval_id": str(number), "task_args": one} for number, one in enumerate(arguments)]
    push(*(log(**spec, **private, model_generate_config=settings) for spec in specs))
    rows = published(tmp_path / "out")
    assert len(rows) == 4 and len({row["task_version"] for row in rows}) == 3
    assert ("0 (fewshot=5, subset=algebra)", 5) in [(row["task_version"], row["shots"]) for row in rows]
    assert {(row["sampling"], row["seed"]) for row in rows} == {('{"temperature":0.6}', 3)}
    texts = (path.read_text() for path in (tmp_path / "out").rglob("*") if path.suffix in (".json", ".md"))
    assert not any(re.search(r"\bada\b", text) for text in texts)


def test_some_of_the_problems_are_partial_and_apart_from_others(push, tmp_path):
    push(
        log(eval_id="limit", samples=[sample(1)], config={"limit": 1}),
        log(eval_id="id", samples=[sample(2)], config={"sample_id": 2}),
        log(eval_id="failed", samples=[sample(1), sample(2, scores={}, error={"message": "broken"})]),
        log(eval_id="whole", config={"limit": 9}),
    )
    rows = published(tmp_path / "out")
    assert sorted((row["partial"], row["problems"]) for row in rows) == [(False, 2), *[(True, 1)] * 3]
    assert len({row["task_version"] for row in rows if row["partial"]}) == 3


def test_only_the_retry_that_finished_gives_a_score(push, tmp_path):
    write_eval(tmp_path / "killed.eval", log(eval_id="b"), without=["header.json"])
    result = push(log(), log(eval_id="c", status="error"), log(eval_id="d") | {"invalidated": True})
    assert len(result.evaluations) == 1 and sum("gives no score" in note for note in result.notes) == 3


def test_bad_logs_are_refused_by_name(push, tmp_path, monkeypatch):
    def refused(cause):
        with pytest.raises(hubpub.InputError, match=f"a.eval.*{cause}"):
            push(with_text=True)

    path = write_eval(tmp_path / "a.eval", log(), more=["samples/1_epoch_1/sample.json"])
    refused("chunked")
    write_eval(path, log(task=None))
    refused("not as Inspect writes it")
    write_eval(path, log(), without=["samples/2_epoch_1.json"])
    refused("damaged.*2_epoch_1")
    whole = write_eval(path, log()).read_bytes()
    path.write_bytes(whole[:-30])
    refused("cut short")
    checksum = struct.pack("<I", zipfile.ZipFile(write_eval(path, log())).getinfo("header.json").CRC)
    path.write_bytes(whole.replace(checksum, b"1234"))
    refused("checksum")
    path.write_bytes(whole)
    for owner, limit in ((limits, "DOCUMENT"), (zip_documents, "EXPANDED"), (zip_documents, "DIRECTORY")):
        monkeypatch.setattr(owner, f"MAX_{limit}_BYTES", 100)
        refused("the limit for a ZIP")
