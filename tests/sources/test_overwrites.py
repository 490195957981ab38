"""A trainer changes its file while hubpub is in the middle of reading it."""

import gzip
import hashlib
import io
import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub.formats import overwrites
from tests.folders import contents, write
from tests.sources.logs import Trainer, write_events

ROWS = 1500
OLD, NEW = 0.25, 0.75


def rows(reward, count):
    # Text that does not compress, so that even a gzipped file takes several reads.
    return [
        {"step": step, "reward": reward, "id": "x" + hashlib.shake_128(bytes(step)).hexdigest(400)}
        for step in range(count)
    ]


def as_jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def as_gzip(rows):
    return b"".join(gzip.compress(as_jsonl([row]), 0, mtime=0) for row in rows)


def as_csv(rows):
    return "".join(["step,reward,id\n", *("{step},{reward},{id}\n".format(**row) for row in rows)]).encode()


def as_console(rows):
    return "".join("{id}\nstep:{step} - critic/score/mean:{reward}\n".format(**row) for row in rows).encode()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file, row_group_size=100, compression="none")
    return file.getvalue()


@pytest.fixture(params=["jsonl", "gzip", "csv", "console", "events", "parquet"])
def log(request, tmp_path, monkeypatch):
    """A log's path, and a function that gives its content."""

    def as_events(rows):
        scalars = [(row["step"], {"reward": row["reward"], "x" * 400: 0}) for row in rows]
        return write_events(tmp_path / "made", scalars).read_bytes()

    name, encode = {
        "jsonl": ("metrics.jsonl", as_jsonl),
        "gzip": ("metrics.jsonl.gz", as_gzip),
        "csv": ("log.csv", as_csv),
        "console": ("train.log", as_console),
        "events": ("events.out.tfevents.1", as_events),
        "parquet": ("log.parquet", as_parquet),
    }[request.param]
    monkeypatch.setattr("hubpub.formats.jsonl.BLOCK_BYTES", 2**16)
    return write(tmp_path / "run" / name, encode(rows(OLD, ROWS))), lambda *how: encode(rows(*how))


@pytest.fixture
def while_read(monkeypatch):
    """Run `change` once, when a reading is between the file's middle and its end, or else when it has read all."""
    pending = []

    def arrange(path, change, *, at_end=False):
        size, readinto = path.stat().st_size, overwrites._WatchedFile.readinto
        pending.append(change)

        def read_then_change(file, buffer):
            count = readinto(file, buffer)
            # A Parquet file's last 8 bytes are read before the rest.
            is_due = file.tell() == size and count > 8 if at_end else size / 2 < file.tell() < size * 0.95
            if pending and Path(file.name) == path and is_due:
                pending.pop()()
            return count

        monkeypatch.setattr(overwrites._WatchedFile, "readinto", read_then_change)

    yield arrange
    assert not pending, "the change never landed"


def rewards(out):
    return [row.get("reward", row.get("critic/score/mean")) for row in hubpub.read_rows(out, "metrics")]


def assert_refused(cli, path, out):
    done = cli("push-generations", path, "--to-dir", out)
    assert done.code == 2 and f"{path}: it was overwritten while it was read" in done.err and not out.exists()


@pytest.mark.parametrize("count", [ROWS // 3, ROWS, ROWS * 2], ids=["shorter", "equal", "longer"])
def test_a_log_that_is_written_again_stops_the_push(cli, tmp_path, log, while_read, count):
    path, content = log
    new, before = content(NEW, count), path.stat()
    assert (len(new) == before.st_size) == (count == ROWS)

    def overwrite():
        path.write_bytes(new)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    while_read(path, overwrite)
    assert_refused(cli, path, tmp_path / "out")


def test_a_log_that_is_replaced_by_a_rename_stops_the_push(cli, tmp_path, log, while_read):
    path, content = log
    new = write(tmp_path / "new", content(NEW, ROWS))
    while_read(path, lambda: new.replace(path), at_end=True)
    assert_refused(cli, path, tmp_path / "out")


def test_sync_skips_the_run_until_its_next_pass(cli, tmp_path, log, while_read):
    path, content = log
    job = write(tmp_path / "job.toml", f'[[generations]]\npaths = ["run/{path.name}"]\nto_dir = "out"\n')
    while_read(path, lambda: path.write_bytes(content(NEW, ROWS * 2)))
    done = cli("sync", job)
    assert done.code == 0 and "changed while it was read" in done.out + done.err and not contents(tmp_path / "out")
    assert not list(Path(os.environ["HUBPUB_CACHE"]).glob("*.json"))
    assert cli("sync", job).code == 0 and rewards(tmp_path / "out") == [NEW] * ROWS * 2


@pytest.mark.parametrize("log", ["jsonl", "gzip", "csv", "console", "events"], indirect=True)
def test_a_log_that_grows_is_published(tmp_path, log, while_read):
    path, content = log

    def append():
        with path.open("ab") as file:
            file.write(content(OLD, ROWS + 10)[file.tell() : -5])

    while_read(path, append)
    hubpub.push_generations(path, to_dir=tmp_path / "out")
    assert rewards(tmp_path / "out")[:ROWS] == [OLD] * ROWS


@pytest.mark.parametrize("change", [Path.touch, Path.unlink])
@pytest.mark.parametrize("log", ["jsonl"], indirect=True)
def test_a_log_that_is_touched_or_rotated_away_is_published(tmp_path, log, while_read, change):
    while_read(log[0], lambda: change(log[0]))
    hubpub.push_generations(log[0], to_dir=tmp_path / "out")
    assert rewards(tmp_path / "out") == [OLD] * ROWS


def test_appended_bytes_may_first_read_as_zeros(tmp_path, while_read):
    whole = as_jsonl(rows(OLD, ROWS + 1))
    path = write(tmp_path / "run/metrics.jsonl", as_jsonl(rows(OLD, ROWS)).ljust(len(whole), b"\0"))
    while_read(path, lambda: path.write_bytes(whole), at_end=True)
    hubpub.push_generations(path, to_dir=tmp_path / "out")
    assert rewards(tmp_path / "out") == [OLD] * ROWS


def test_metrics_of_one_attempt_are_not_published_with_generations_of_the_next(cli, tmp_path, while_read):
    metrics = write(tmp_path / "run/metrics.jsonl", as_jsonl(rows(OLD, 3)))
    generations = write(tmp_path / "run/generations.jsonl", as_jsonl(rows(NEW, ROWS)))
    while_read(generations, lambda: metrics.write_bytes(as_jsonl(rows(NEW, 4))), at_end=True)
    done = cli("push-generations", tmp_path / "run", "--to-dir", tmp_path / "out")
    assert done.code == 2 and f"{metrics}: it was overwritten" in done.err


def test_a_json_document_that_is_written_again_stops_the_push(cli, tmp_path, while_read):
    path = write(tmp_path / "run/log.json", json.dumps(rows(OLD, ROWS)))
    while_read(path, lambda: path.write_text(json.dumps(rows(NEW, ROWS))))
    assert_refused(cli, path, tmp_path / "out")


def test_a_trainer_may_rewrite_its_state_and_completions_once_they_are_read(tmp_path, while_read):
    trainer = Trainer(tmp_path / "run", events=False).train(4)
    last = trainer.folder / "completions/completions_00004.parquet"
    while_read(last, lambda: Trainer(trainer.folder, seed=1, events=False).train(4), at_end=True)
    hubpub.push_generations(trainer.folder, to_dir=tmp_path / "out")
    assert len(rewards(tmp_path / "out")) == 4
    assert {row["global_step"] for row in hubpub.read_rows(tmp_path / "out", "generations")} == {1, 2, 3}


def test_a_state_that_is_rewritten_in_mid_read_is_left_for_the_next_push(tmp_path, while_read):
    trainer = Trainer(tmp_path / "run", events=False).train(8)
    state = trainer.checkpoint(8) / "trainer_state.json"
    while_read(state, lambda: state.write_text(" " + state.read_text()), at_end=True)
    hubpub.push_generations(trainer.folder, to_dir=tmp_path / "out")
    assert len(rewards(tmp_path / "out")) == 4
