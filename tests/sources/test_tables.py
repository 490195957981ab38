import gzip
import json
import subprocess
import sys
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub.errors import InputError
from tests.folders import write, write_lines
from tests.sources.logs import Read, steps

CLEAN = "Step,reward,tokens,note\n1,0.5,1200,a b\n2,-1.25,,é\n"
ROWS = [
    {"global_step": 1, "reward": 0.5, "tokens": 1200, "note": "a b"},
    {"global_step": 2, "reward": -1.25, "note": "é"},
]
SAVED_AS = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "tabs in UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode()),
    "German": "sep=;\nStep;reward;tokens;note\n1;0,5;1200;a b\n2;-1,25E+00;;é\n",
    "quoted commas": 'Step,reward,tokens,note\n1,"0,5",1200,a b\n2,"-1,25",,é\n',
    "title and empty rows": "\ufeffMy run, exported today,,\n,,,\n" + CLEAN.replace("a b\n", "a b\n,,,\n\n"),
    "empty margins": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "NumPy's digits": CLEAN.replace("0.5", "5.000000000000000000e-01"),
    "typed with spaces": CLEAN.replace(",", ", "),
    "header repeated": CLEAN.replace("a b\n", "a b\nStep,reward,tokens,note\n"),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_csv_reads_like_the_clean_one(tmp_path, content):
    rows = Read(write(tmp_path / "export.csv", content)).metrics
    assert [{name: value for name, value in row.items() if value is not None} for row in rows] == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("step;tokens\n1;1,234\n", "line 2: 1,234 in `tokens` is ambiguous"),
        ("step;tokens\n1;1.234\n", "line 2: 1.234 in `tokens` is ambiguous"),
        ("step;reward\n999;0.5\n1,000;0.5\n", "line 3: `step` is not a plain number"),
        ("step,reward\n1,0,5\n", "line 2: it has 3 cells"),
        ("step,reward\n1,0.5\nTotal,0.5\n", "line 3: its step is not a number"),
        ("step,loss,loss\n1,2,3\n", "two columns are called loss"),
        ('step,note\n1,"open\n2,b\n', "line 2: its quotes"),
        (b"step,note\n1,a\n2,\xe9\n", "line 3: it is not UTF-8"),
        ("round,reward\n1,0.5\n", "--step-column: round, reward"),
        ("Some notes\non this, and that\n", "no log or table"),
        (b"PK\x03\x04", "workbook"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        Read(write(tmp_path / "export.csv", content))


def test_a_spreadsheet_error_among_numbers_is_null(tmp_path):
    read = Read(write(tmp_path / "t.csv", "step,reward\n1,0.5\n2,#DIV/0!\n"))
    assert [row["reward"] for row in read.metrics] == [0.5, None] and "#DIV/0!" in read.notes


def test_text_stays_text(tmp_path):
    read = Read(write(tmp_path / "t.csv", 'step,prompt,completion,id,ok\n1,"two\r\nlines",42,007,TRUE\n'))
    assert read.generations == [{"step": 1, "prompt": "two\r\nlines", "completion": "42", "id": "007", "ok": True}]


def test_the_trainers_step_wins_over_the_count_of_log_calls(tmp_path):
    rows = [{"_step": 0, "train/global_step": 10, "train/reward": 0.5}]
    assert steps(Read(write_lines(tmp_path / "history.jsonl", rows)).metrics) == [10]


@pytest.mark.parametrize(
    "document",
    [
        [{"_step": 1, "reward": 0.5}, {"_step": 2, "reward": 1.0}],
        {"columns": ["_step", "reward"], "data": [[1, 0.5], [2, 1.0]]},
        {"_step": {"0": 1, "1": 2}, "reward": {"0": 0.5, "1": 1.0}},
        {"_step": [1, 2], "reward": [0.5, 1.0]},
        {"history": [{"_step": 1, "reward": 0.5}, {"_step": 2, "reward": 1.0}]},
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_json_tables(tmp_path, document, indent):
    read = Read(write(tmp_path / "export.json", json.dumps(document, indent=indent)))
    assert read.metrics == [{"global_step": 1, "reward": 0.5}, {"global_step": 2, "reward": 1.0}]


def test_parquet_values_become_json_values(tmp_path):
    columns = {
        "step": [1],
        "day": [[date(2026, 1, 2)]],
        "at": pa.array([1_000_000_001], pa.timestamp("ns", "UTC")),
        "short": [Decimal("0.25")],
        "long": [Decimal("0.12345678901234567890123")],
        "blob": [{"bytes": b"\xff"}],
        "prompt": pa.ListArray.from_arrays([0, 1], pa.array(['{"role": "tool"}'], pa.json_())),
        "counts": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert Read(tmp_path / "rows.parquet").generations == [
        {
            "step": 1,
            "day": ["2026-01-02"],
            "at": "1970-01-01T00:00:01.000000001+00:00",
            "short": 0.25,
            "long": "0.12345678901234567890123",
            "blob": {"bytes": "base64:/w=="},
            "prompt": [{"role": "tool"}],
            "counts": {"a": 1},
        }
    ]


def test_two_tables_of_one_run(tmp_path):
    metrics = write(tmp_path / "history.csv", CLEAN)
    read = Read(metrics, write_lines(tmp_path / "samples.jsonl", [{"step": 1, "completion": "a"}]))
    assert (len(read.metrics), len(read.generations), read.run.partial) == (2, 1, True)
    with pytest.raises(InputError, match="--run-id"):
        Read(metrics, tmp_path / "samples.jsonl", write(tmp_path / "other.csv", CLEAN))


def test_a_chart_of_several_runs_that_is_kept_together_gets_a_note(tmp_path):
    one = "Step,a - reward,a - reward__MIN\n1,0.5,0.5\n"
    assert not Read(write(tmp_path / "one.csv", one)).notes
    two = "Step,a - reward,a - reward__MIN,b - reward,b - reward__MIN\n1,0.5,0.5,,\n2,,,1,1\n"
    result = hubpub.push_generations(write(tmp_path / "two.csv", two), to_dir=tmp_path / "out", run_id="both")
    assert "2 W&B runs (a, b)" in "".join(result.notes)


def test_a_list_of_runs_is_no_run(tmp_path):
    export = "Name,State,Runtime,_step,reward\na,finished,300,50,0.5\nb,crashed,20,3,0.1\n"
    with pytest.raises(InputError, match="list of runs"):
        Read(write(tmp_path / "export.csv", export))
    assert steps(Read(write(tmp_path / "export.csv", export.replace("\nb,", "\na,"))).metrics) == [50, 3]


def test_the_command_and_the_function_read_nanosecond_times_alike(tmp_path):
    moment, stamp = 1_700_000_000_123_456_789, pa.timestamp("ns")
    columns = {
        "step": [1, 2],
        "at": pa.array([moment, -1000], stamp),
        "zoned": pa.array([moment, None], pa.timestamp("ns", "+02:00")),
        "took": pa.array([1_500_000_001, 10**9 // 2], pa.duration("ns")),
        "clock": pa.array([1, 0], pa.time64("ns")),
        "events": pa.array([[{"at": moment}], []], pa.list_(pa.struct({"at": stamp}))),
        "by_name": pa.array([[("end", moment)], None], pa.map_(pa.string(), stamp)),
    }
    pq.write_table(pa.table(columns), tmp_path / "log.parquet")
    push = [sys.executable, "-m", "hubpub", "push-generations", tmp_path / "log.parquet", "--to-dir", tmp_path / "out"]
    subprocess.run(push, check=True)
    first, second = hubpub.read_rows(tmp_path / "out", "metrics")
    text = "2023-11-14T22:13:20.123456789"
    assert (first["at"], first["events"], first["by_name/end"]) == (text, [{"at": text}], text)
    assert (first["zoned"], first["took"], first["clock"]) == (
        "2023-11-15T00:13:20.123456789+02:00",
        1.500000001,
        "00:00:00.000000001",
    )
    assert (second["at"], second["took"], second["clock"]) == ("1969-12-31T23:59:59.999999", 0.5, "00:00:00")
    assert not hubpub.push_generations(tmp_path / "log.parquet", to_dir=tmp_path / "out", replace=True).changed
