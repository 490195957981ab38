"""Input that would cost minutes or gigabytes is refused, by a child process that is denied both."""

import gzip
import json
import os
import resource
import struct
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from tests.folders import write, write_lines

MIB = 2**20
MEMORY_CAP = 1024 * MIB
# Processor time, which other work on the machine does not stretch. It only ends a run that found no limit.
PROCESSOR_SECONDS = 60
DOCUMENT, VALUES = "512 MiB, the limit for a JSON document. Save", "30,000,000 commas and opening brackets, the limit"
EMPTY = "2,000,000 lines or 64 MiB that hold no row, which is the limit. Remove"
LONG_ROW = "longer than 64 MiB or 2,000,000 lines, which is the limit. Shorten"
KEYS = "50,000 different keys, the limit for a table. Log"


def zipped(start, repeated, mebibytes, end=b""):
    def make(path):
        member = gzip.compress(repeated * (MIB // len(repeated)))
        write(path, gzip.compress(start) + member * mebibytes + gzip.compress(end))

    return make


def sparse(start, size, end=b""):
    def make(path):
        os.truncate(write(path, start), size)
        with path.open("ab") as file:
            file.write(end)

    return make


def lines(row, count):
    return lambda path: write(path, "".join(row.replace("#", str(step)) + "\n" for step in range(count)))


def wide_row(path):
    write_lines(path, [{"step": 1, "reward": {f"p{number}": 1 for number in range(500_000)}}])


def wide_header(path):
    write(path, ",".join(["step", *(f"p{number}" for number in range(500_000))]) + "\n1,2\n")


def long_parquet_cell(path):
    pq.write_table(pa.table({"step": [1], "text": ["x" * 65 * MIB]}), write(path, b""), compression="zstd")


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))
        # Each thread's stack and heap count against the cap.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])

    done = subprocess.run([sys.executable, "-m", "hubpub", *arguments], preexec_fn=cap, capture_output=True, text=True)
    assert done.returncode == 2, done.stdout + done.stderr
    return " ".join(done.stderr.split())


pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux applies RLIMIT_DATA to all memory"),
]

LOGS = {
    "2 GB of JSON": ("log.json.gz", zipped(b'[{"step": 1, "text": "', b"x", 2048, b'"}]'), DOCUMENT),
    "tiny values": ("log.json.gz", zipped(b"[", b"{},", 400, b"{}]"), VALUES),
    "state": ("trainer_state.json", sparse(b'{"log_history": [', 2048 * MIB), DOCUMENT),
    "CSV cell": ("log.csv", sparse(b"step,text\n1,", 1024 * MIB), LONG_ROW),
    "CSV cell of lines": ("log.csv.gz", zipped(b'step,text\n1,"', b"\n", 1024, b'"\n'), LONG_ROW),
    "CSV header": ("log.csv", wide_header, "50,000 columns, the limit for a table. Export"),
    "JSONL line": ("metrics.jsonl", sparse(b'{"step": 1, "text": "', 1024 * MIB), "longer than 64 MiB. Mend"),
    "Parquet cell": ("log.parquet", long_parquet_cell, "64 MiB, which is the limit. Shorten"),
    "Parquet footer": ("log.parquet", sparse(b"PAR1", 2048 * MIB, b"\0\0\0\x7fPAR1"), "128 MiB, which is the limit"),
    "blank JSONL": ("metrics.jsonl.gz", zipped(b'{"step": 1}\n', b"\n", 500), EMPTY),
    "long blank lines": ("metrics.jsonl.gz", zipped(b"", b" " * 999 + b"\n", 500), EMPTY),
    "empty objects": ("generations.jsonl.gz", zipped(b"", b"{}\n", 500), EMPTY),
    "blank CSV": ("log.csv.gz", zipped(b"step,reward\n1,2\n", b"\n", 500), EMPTY),
    "blank console": ("train.log.gz", zipped(b"step:1 - critic/score/mean:0.5\n", b"\n", 500), EMPTY),
    "new keys": ("metrics.jsonl", lines('{"step": #, "reward/problem_#": 0.5}', 400_000), KEYS),
    "new nested keys": ("generations.jsonl", lines('{"step": #, "rewards": {"p#": 0.5}}', 400_000), KEYS),
    "new console keys": ("train.log", lines("step:# - critic/p#:0.5", 400_000), KEYS),
    "one wide row": ("metrics.jsonl", wide_row, KEYS),
}


@pytest.mark.parametrize(("name", "make", "limit"), LOGS.values(), ids=LOGS)
def test_a_push_refuses(tmp_path, name, make, limit):
    make(log := tmp_path / "run" / name)
    said = refusal("push-generations", log, "--to-dir", tmp_path / "out")
    assert str(log) in said and limit in said and not (tmp_path / "out").exists()


def test_bad_lines_are_not_skipped_without_end(tmp_path):
    zipped(b'{"step": 1}\n', b"INFO: still waiting\n", 500)(log := tmp_path / "metrics.jsonl.gz")
    said = refusal("push-generations", log, "--skip-bad-lines", "--to-dir", tmp_path / "out")
    assert f"{log}: it has more than 100,000 bad lines" in said


def model(folder, tensors):
    entries = {
        f"model.layers.{at // 1152}.mlp.experts.{at // 3 % 384}.proj_{at % 3}.weight": {
            "dtype": "U8",
            "shape": [1, 1],
            "data_offsets": [at, at + 1],
        }
        for at in range(tensors)
    }
    header = json.dumps(entries).encode()
    write(folder / "model.safetensors", struct.pack("<Q", len(header)) + header + b"\1" * tensors)
    return write(folder / "config.json", '{"model_type": "llama"}').parent


@pytest.mark.parametrize(
    ("name", "make", "limit"),
    [
        ("model.safetensors", sparse(struct.pack("<Q", 99_000_000), 99_000_008), "32 MiB, which is the limit. Save"),
        ("config.json", sparse(b"{", 2048 * MIB), DOCUMENT),
        ("tokenizer.json", sparse(b"{", 2048 * MIB), DOCUMENT),
    ],
    ids=["header", "config", "tokenizer"],
)
def test_a_checkpoint_is_refused(tmp_path, name, make, limit):
    make(model(tmp_path / "model", 1) / name)
    said = refusal("push-checkpoint", tmp_path / "model", "--to-dir", tmp_path / "out")
    assert f"model/{name}" in said and limit in said


@pytest.mark.parametrize("case", ["2 GB of JSON", "CSV cell", "blank JSONL", "new keys"])
def test_doctor_refuses(tmp_path, case):
    name, make, _ = LOGS[case]
    make(tmp_path / "repo" / name)
    said = refusal("doctor", tmp_path / "repo")
    assert f"{name}: " in said and "the limit" in said


def test_the_header_of_a_whole_mixture_of_experts_passes(tmp_path):
    hubpub.push_checkpoint(model(tmp_path / "model", 61 * 384 * 3), to_dir=tmp_path / "out", no_layout_check=True)
    assert (tmp_path / "out/model.safetensors").stat().st_size > 8_000_000


def test_a_state_of_200_mb_passes(tmp_path):
    state = tmp_path / "run/trainer_state.json.gz"
    zipped(b'{"log_history": [{"step": 1, "loss": 0.5}], "notes": "', b"a callback's words, ", 200, b'"}')(state)
    hubpub.push_generations(state, to_dir=tmp_path / "out")
    assert [row["loss"] for row in hubpub.read_rows(tmp_path / "out", "metrics")] == [0.5]


def test_a_collapsed_run_that_compresses_a_thousandfold_passes(tmp_path):
    row = json.dumps({"step": 1, "completion": " " * (MIB // 16 - 32)}).encode() + b"\n\n"
    zipped(b"", row, 80)(log := tmp_path / "run/generations.jsonl.gz")
    hubpub.push_generations(log, to_dir=tmp_path / "out")
    assert pq.read_metadata(tmp_path / "out/runs/run/generations.parquet").num_rows == 80 * 16


def test_thousands_of_per_problem_keys_pass(tmp_path):
    rows = [{"step": step, "reward": 0.5} | {f"problem/{step}_{at}": 1.0 for at in range(750)} for step in range(10)]
    hubpub.push_generations(write_lines(tmp_path / "run/metrics.jsonl", rows), to_dir=tmp_path / "out")
    published = hubpub.read_rows(tmp_path / "out", "metrics")
    assert sum(value == 1.0 for row in published for key, value in row.items() if key.startswith("problem/")) == 7500
