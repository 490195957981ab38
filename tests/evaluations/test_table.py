"""A plain table of task, metric and value."""

import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub import InputError
from tests.evaluations.results import published, write_lm_eval, write_run
from tests.folders import write, write_lines

HEADER = "model,task,metric,value\n"
ROWS = [
    {"Model": "1e3", "TASK": "2024", "Metric": "acc", "Value": 0.1 + 0.2, "Step": 8, "Partial": True},
    {"Model": "007", "TASK": "none", "Metric": "acc", "Value": 45.0, "Step": None, "Partial": False},
]


@pytest.fixture
def push(tmp_path):
    def run(text, **options):
        return hubpub.push_evaluations(write(tmp_path / "scores.csv", text), to_dir=tmp_path / "out", **options)

    return run


def values(folder, *columns):
    return {tuple(row[name] for name in columns) for row in published(folder / "out")}


def test_every_format_gives_the_same_results(tmp_path):
    lines = [list(ROWS[0]), *([("" if cell is None else str(cell)) for cell in row.values()] for row in ROWS)]
    write(tmp_path / "a.csv", "".join(",".join(line) + "\n" for line in lines))
    write(tmp_path / "b.tsv", "Our scores\n" + "".join("\t".join(line).replace(".", ",") + "\r\n" for line in lines))
    write_lines(tmp_path / "c.jsonl", ROWS)
    write(tmp_path / "d.json", json.dumps(ROWS, indent=2))
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "e.parquet")
    for path in sorted(tmp_path.glob("?.*")):
        result = hubpub.push_evaluations(path, to_dir=tmp_path / "out")
        assert [one.status for one in result.evaluations] == ["added" if path.stem == "a" else "unchanged"] * 2
    assert values(tmp_path, "model", "task", "value", "global_step", "partial") == {
        ("1e3", "2024", 0.1 + 0.2, 8, True),
        ("007", "none", 45.0, None, False),
    }


def test_a_table_grows_and_seeds_are_repeats(push, tmp_path):
    text = "run_id,global_step,task,metric,value,seed\nrun-a,8,aime,acc,0.25,1\n"
    push(text)
    result = push(text + "run-a,8,aime,f1,nan,1\nrun-a,8.0,aime,acc,0.5,2\n")
    assert sorted(one.status for one in result.evaluations) == ["added", "added", "unchanged"]
    assert {row for row in values(tmp_path, "run_id", "global_step", "seed", "value") if not math.isnan(row[-1])} == {
        ("run-a", 8, 1, 0.25),
        ("run-a", 8, 2, 0.5),
    }
    with pytest.raises(InputError, match="--replace"):
        push(text.replace("0.25", "0.75"))


def test_what_is_left_out_is_named(push, tmp_path):
    rows = "m,a,acc,0.5,x\nm,a,acc,0.5,x\nm,b,acc,n/a,\nm,c,acc,,\nm,Avg.,,50%,\nm,mean_reversion,acc,1,\n"
    notes = " ".join(push("model,task,metric,value,gpu\n" + rows).notes)
    assert values(tmp_path, "task") == {("a",), ("mean_reversion",)}
    for words in ("not published: gpu", "left out: Avg.", "2 rows with no value, at line 4, 5", "count once"):
        assert words in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "m,a,acc,45.2%\n", "line 2: its `value` is a percentage"),
        (HEADER + "m,a,acc,0.4 ± 0.1\n", "line 2: its `value` is not a number"),
        (HEADER + 'm,a,acc,"1,234"\n', "unclear decimal mark"),
        (HEADER + "m,a,acc,0,5\n", r"it has 5 cells.*Mend the line\.$"),
        (HEADER + "m,,acc,1\n", "no task"),
        (HEADER + "m,a,acc,1\n,b,acc,1\n", "names no model"),
        ("model,task,metric,value,split\nm,a,acc,1,dev\nm,a,acc,1,test\n", "lines 2 and 3: .* only in: split"),
        ("model,task,metric,value,step\nm,a,acc,1,final\n", "`step` is not a whole number"),
        ("model,task,metric,value,step,global_step\nm,a,acc,1,2,3\n", "other `global_step`"),
        ('{"model": 1.10, "task": "a", "metric": "acc", "value": 1}\n', "`model` is not text"),
        ("model,task,score\nm,a,1\n", "lacks the columns: metric, value. It has: model, task, score"),
        (HEADER, "no rows yet"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(push, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        push(text)
    assert not published(tmp_path / "out")


def test_a_search_takes_only_tables_with_the_three_columns(tmp_path):
    run = write_run(tmp_path / "run")
    write(run / "notes.csv", "text,n\nthe task has a metric and a value,1\n")
    write(run / "config.json", json.dumps({"task": {"metric": "acc", "value": 1}}))
    with pytest.raises(InputError, match="holds no finished evaluation"):
        hubpub.push_evaluations(run, to_dir=tmp_path / "out")
    write(run / "scores.csv", HEADER + "m,a,acc,1\n")
    assert [one.task for one in hubpub.push_evaluations(run, to_dir=tmp_path / "out").evaluations] == ["a"]


def test_the_published_table_is_read_as_it_was_written(tmp_path):
    hubpub.push_evaluations(write_lm_eval(tmp_path / "evals", "lab/base", {"a": [0, 1]}), to_dir=tmp_path / "first")
    hubpub.push_evaluations(tmp_path.glob("first/benchmarks/*/evaluations.parquet"), to_dir=tmp_path / "out")
    before, after = (published(tmp_path / name)[0] | {"evaluation_id": None} for name in ("first", "out"))
    assert after == before
