"""A repair keeps conversations and images as they are."""

import math

import pyarrow as pa
import pytest
from datasets import Dataset, Features, Image, Json, List

import hubpub
from tests import check_dataset
from tests.doctor.repos import FIRST, SECOND, build, decision, faults, fix, load
from tests.folders import contents
from tests.generations.logs import same
from tests.generations.test_conversations import ASKED, called, run_of
from tests.generations.test_images import cell, pixels, table_of

CHATS = [called(by=2), ASKED]


def table(cells, feature=None, **others):
    rows = Dataset.from_dict({"completion": cells}, feature and Features({"completion": feature})).data.table
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | others, metadata=rows.schema.metadata)


@pytest.mark.parametrize("feature", [Json(), List(Json())])
@pytest.mark.parametrize(
    ("cells", "other"),
    [(CHATS, Json()), (CHATS, List(Json())), ([ASKED, None], None), (["12", "a"], None), ([None, None], None)],
)
def test_conversations_stay_conversations(tmp_path, feature, cells, other):
    build(tmp_path, {FIRST: table(cells, other, n=["a", "b"]), SECOND: table(CHATS, feature, n=[1, 5], extra=[1, 5])})
    fix(tmp_path)
    assert [row["completion"] for row in load(tmp_path)] == [*cells, *CHATS]


def test_a_value_that_json_would_change_makes_the_column_json_text(tmp_path):
    build(tmp_path, {FIRST: table(CHATS, Json()), SECOND: table([math.nan])})
    fix(tmp_path)
    assert same([*CHATS, math.nan], [check_dataset.decode(row)["completion"] for row in load(tmp_path)])


@pytest.mark.parametrize(("cells", "feature"), [([cell(1), None], Image()), ([[cell(1)], []], List(Image()))])
def test_images_stay_images(tmp_path, cells, feature):
    build(tmp_path, {FIRST: {"n": ["a"]}, SECOND: table(cells, feature, n=[1, 5])})
    fix(tmp_path)
    assert pixels([row["completion"] for row in load(tmp_path)]) == pixels([None, *cells])


def test_json_lines_are_known_as_a_copy_of_conversations(tmp_path):
    rows = [{"completion": chat} for chat in CHATS]
    fix(build(tmp_path, {"train.parquet": table(CHATS, List(Json())), "train.jsonl": rows}))
    assert list(load(tmp_path)) == rows


def test_runs_are_adopted_after_their_records_are_lost(tmp_path, hub):
    chats, texts = run_of(tmp_path / "a", [called(by=0.3), called(by=math.nan)]), run_of(tmp_path / "b", ["12", "null"])
    sources, out = [chats, texts, table_of(tmp_path / "c", [cell(1), None])], tmp_path / "out"
    hubpub.push_generations(sources, to_dir=out)
    hub.create("lab/runs", "dataset", contents(out))
    assert not faults(hubpub.doctor(out)) and not faults(hubpub.doctor(repo_id="lab/runs"))
    before = repr(list(hubpub.read_rows(out)))
    for path in (out / "hubpub_index.json", *out.glob("runs/*/run_summary.json")):
        path.unlink()
    fix(out)
    assert repr(list(hubpub.read_rows(out))) == before and hubpub.verify(out).ok
    assert len(hubpub.push_generations(sources, to_dir=out).runs) == len(list(out.glob("runs/*"))) == 3


@pytest.mark.parametrize("feature", [Json(), List(Json())])
def test_another_tools_conversations_are_reported_on_and_adopted(tmp_path, feature):
    rows = table([None, *CHATS], feature, global_step=[1, 2, 2], mode=["train"] * 3, reward=[0, 0.5, 1])
    repo = build(tmp_path / "repo", {"runs/a/generations.parquet": rows})
    hubpub.report(repo, out=tmp_path / "report")
    assert "**call to scale**" in (tmp_path / "report/examples.md").read_text()
    fix(repo)
    assert [row["completion"] for row in load(repo)] == [None, *CHATS]


def test_other_bytes_are_not_adopted(tmp_path):
    rows = {"global_step": [1, 2], "image": [cell(1), {"bytes": b"RIFF", "path": "a.wav"}]}
    assert "the bytes in image are no images" in decision(build(tmp_path, {"runs/a/generations.parquet": rows}))
