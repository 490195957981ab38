"""A list of messages loads as that list, whatever else its column holds."""

import json
import math
import random
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from tests import DATA, check_dataset
from tests.generations.logs import column, same, write_run

ASKED = [{"role": "user", "content": "Scale it."}]
ANSWERED = [{"role": "assistant", "content": "0.6"}]
TOKEN = "hf_" + "aB3dE5fG7h" * 3 + "Jk9m"


def called(**arguments):
    call = {"type": "function", "function": {"name": "scale", "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "reasoning_content": "Use the tool.", "tool_calls": [call]},
        {"role": "tool", "name": "scale", "content": [{"type": "text", "text": "é\0\n"}]},
        {"role": "assistant", "content": "12"},
    ]


def run_of(folder, cells, name="completion"):
    return write_run(folder, generations=[{"step": step, name: cell} for step, cell in enumerate(cells, 1)])


def loaded(out, name="completion", streaming=False):
    return [row[name] for row in check_dataset.load(out, "generations", streaming)]


@pytest.mark.parametrize("streaming", [False, True])
def test_tool_calls_load_as_logged(push, out, tmp_path, streaming):
    cells = [called(by=0.3), ANSWERED, [], None, called(by=[1, 1.0, -0.0, 2**63], to={})]
    result = push(run_of(tmp_path / "run", cells))
    assert repr(loaded(out, streaming=streaming)) == repr(cells) == repr(column(out, "generations", "completion"))
    assert not any("json_fields" in note for note in result.notes)
    assert not list(check_dataset.problems(out)) and hubpub.verify(out).ok and hubpub.doctor(out).ok


def test_every_float_in_a_call_is_exact(push, out, tmp_path):
    draw = random.Random(0)
    numbers = [round(draw.random(), draw.randint(1, 17)) * 10.0 ** draw.randint(-25, 25) for _ in range(3000)]
    push(run_of(tmp_path / "run", cells := [called(by=numbers)]))
    assert loaded(out) == cells
    assert json.loads(pq.read_table(out / "runs/run/generations.parquet")["completion"][0].as_py()) == cells[0]


@pytest.mark.parametrize("odd", [math.nan, math.inf, 10**30, "\ud800"])
def test_what_datasets_would_misread_is_json_text_in_that_cell_alone(push, out, tmp_path, odd):
    cells = [called(by=odd), called(by=2)]
    result = push(run_of(tmp_path / "run", cells))
    assert type(loaded(out)[0]) is str and loaded(out)[1] == cells[1]
    assert same(cells, [row["completion"] for row in check_dataset.rows(out, "generations")])
    assert same(cells, column(out, "generations", "completion")) and any("json_fields" in n for n in result.notes)


@pytest.mark.parametrize("order", ["abc", "bca", "cab"])
def test_runs_of_chats_tools_and_text_share_a_repo(push, out, tmp_path, order):
    cells = {"a": [ANSWERED, []], "b": [called(by=0.7)], "c": ["12", '"quoted"', "", "null", json.dumps(ASKED), 12]}
    for name in order:
        push(run_of(tmp_path / name, cells[name]))
    everything = [*cells["a"], *cells["b"], *cells["c"]]
    assert repr(loaded(out)) == repr(everything) == repr(column(out, "generations", "completion"))
    assert not push(*(tmp_path / name for name in order)).changed
    hubpub.remove(["b", "c"], to_dir=out)
    assert loaded(out) == cells["a"] and not list(check_dataset.problems(out))


def test_a_first_tool_call_late_in_a_long_log(push, out, tmp_path, tiny_chunks):
    cells = [ANSWERED] * 150 + [called(by=0.3)] + [ANSWERED] * 150
    push(run_of(tmp_path / "run", cells[:100]))
    push(run_of(tmp_path / "run", cells))
    assert loaded(out) == cells


@pytest.mark.parametrize("later", [False, True])
def test_a_drop_reaches_into_tool_calls(push, out, tmp_path, later):
    run = run_of(tmp_path / "run", [called(by=0.3, answer_key="x"), called(by=math.nan, answer_key="x"), "answer_key"])
    if later:
        push(run)
    push(run, drop_column=["answer_key"])
    assert same([called(by=0.3), called(by=math.nan), "answer_key"], column(out, "generations", "completion"))


@pytest.mark.parametrize("cell", [called(key=f"a\n{TOKEN}"), f"a\n{TOKEN}"])
def test_a_secret_among_conversations_is_found(push, out, tmp_path, cell):
    run = run_of(tmp_path / "run", [called(by=1), cell])
    with pytest.raises(hubpub.InputError, match="looks like a secret"):
        push(run)
    push(run, redact_secrets=True)
    assert TOKEN not in repr(loaded(out)) and type(loaded(out)[1]) is type(cell)


@pytest.mark.parametrize("with_sources", [False, True])
def test_a_released_repo_gets_messages_and_images_at_its_next_push(push, out, tmp_path, with_sources):
    released = DATA / "format-2-as-text"
    shutil.copytree(released / "dataset", out)
    before = [row for row in hubpub.read_rows(out) if row["run_id"] != "seen"]
    assert hubpub.verify(out).ok and all(type(cell) is str for cell in loaded(out))
    sources = [*(released / "outputs" / name for name in ("chat", "text", "tools")), *released.glob("outputs/seen/*")]
    result = push(*sources if with_sources else [write_run(tmp_path / "other", metrics=[{"step": 1, "loss": 1.0}])])
    assert not any("take values out" in note for note in result.notes)
    rows = check_dataset.load(out, "generations")
    assert [row["image"].getpixel((0, 0)) for row in rows if row["run_id"] == "seen"] == [(255, 0, 0), (0, 0, 255)]
    after = [(row["prompt"], row["completion"]) for row in rows if row["run_id"] != "seen"]
    assert after == [(row["prompt"], row["completion"]) for row in before] and len(after) == 9
    assert [row for row in hubpub.read_rows(out) if row["run_id"] != "seen"] == before
    assert hubpub.verify(out).ok and not list(check_dataset.problems(out))
    assert not [path for path in push(*sources).updated if path.endswith(".parquet")]


def test_the_program_spells_floats_too(out, tmp_path):
    """It runs without pandas, unlike the library."""
    run = run_of(tmp_path / "run", cells := [called(by=0.3)])
    subprocess.run([sys.executable, "-m", "hubpub", "push-generations", run, "--to-dir", out], check=True)
    assert loaded(out) == cells


def test_messages_from_a_parquet_struct_lose_its_padding(push, out, tmp_path):
    cells = [[{"role": "assistant", "tool_calls": [{"name": "f", "arguments": {name: 1}}]}, *ANSWERED] for name in "xy"]
    pq.write_table(pa.table({"step": [1, 2], "completion": cells}), tmp_path / "run.parquet")
    push(tmp_path / "run.parquet")
    assert loaded(out) == cells
