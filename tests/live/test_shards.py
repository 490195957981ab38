"""The files of a live run, of a finished one and of a very large one."""

import json
import random
import tempfile
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub.dataset import shards, writes
from tests import check_dataset
from tests.folders import contents, write
from tests.generations.logs import column, completions, summary, train, write_run
from tests.live.jobs import append, as_lines, grow, rows
from tests.sources.logs import Trainer

pytestmark = pytest.mark.slow


def is_sound(folder):
    return hubpub.verify(folder).ok and hubpub.doctor(folder).ok and not list(check_dataset.problems(folder))


def noise(steps, each=4, length=1000):
    draw = random.Random(steps[0])
    return [row | {"completion": draw.randbytes(length).hex()} for row in completions(steps, each)]


def test_a_live_run_has_numbered_files(job):
    grow(job, [1])
    assert job.files() == ["generations.parquet"]
    write_run(job.home / "outputs/other", generations=completions([1]))
    grow(job, [2], [3])
    assert job.files() == [f"generations-0000{number}.parquet" for number in range(3)]
    assert is_sound(job.out)
    assert "Still being published: run." in (job.out / "README.md").read_text()


def trainer_ends(job):
    append(job.run / "metrics.jsonl", [{"step": 3, "train_runtime": 9.0}])


def time_passes(job):
    job.age()
    # The cache then knows the files as they are now.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hubpub.sources.live.STILL_SECONDS", 10**9)
        assert not job.step().changed


def script_ends(job):
    write(job.run / "run_summary.json", '{"steps": 3}')


@pytest.mark.parametrize("keeps_cache", [False, True])
@pytest.mark.parametrize("end", [trainer_ends, script_ends, time_passes], ids=["runtime", "summary", "still"])
def test_a_finished_run_is_what_one_push_writes(job, end, keeps_cache):
    grow(job, [1], [2], [3])
    end(job)
    result = job.sync(keeps_cache=keeps_cache)
    assert len(result.targets[0].deleted) == 3 and "run: the 3 files of its generations are now 1 file." in result.notes
    hubpub.push_generations(job.run, to_dir=job.home / "once")
    assert contents(job.out) == contents(job.home / "once") and not job.step().changed


def test_a_summary_that_is_always_there_does_not_end_the_run(job):
    script_ends(job)
    grow(job, [1], [2], [3])
    assert not job.step().changed and len(job.files()) == 3


def test_a_run_goes_on_after_an_earlier_end(job):
    trainer_ends(job)
    grow(job, [1, 2], [3])
    assert job.files() == ["generations.parquet"]
    grow(job, [4], [5])
    assert len(job.files()) == 3


@pytest.mark.parametrize("later", [[{"step": 4, "loss": 1, "train_runtime": 2.0}], train([2])], ids=["timed", "redone"])
def test_a_runtime_that_is_not_the_last_word_does_not_end_the_run(job, later):
    append(job.run / "metrics.jsonl", [{"step": 4, "train_runtime": 9.0, "train_loss": 1}, *later])
    grow(job, [1], [2])
    assert len(job.files()) == 2


def test_steps_redone_in_a_large_file_do_not_send_it_at_every_pass(job, tiny_chunks, monkeypatch):
    monkeypatch.setattr(shards, "CHEAP_BYTES", 10_000)
    monkeypatch.setattr(shards, "_LARGE_REWRITE_BYTES", 30_000)

    def dump(step, attempt):
        text = random.Random(f"{step} {attempt}").randbytes(5000).hex()
        write(job.run / f"rollout_data/{step}.jsonl", as_lines([{"input": "q", "output": text, "score": 1}]))

    for step in range(1, 41):
        dump(step, 1)
    job.step()
    seen, whole = set(job.tables().values()), sum(map(len, job.tables().values()))
    for step in range(20, 28):
        dump(step, 2)
        job.step()
        seen |= set(job.tables().values())
    job.assert_as_pushed()
    assert sum(map(len, seen)) < 3 * whole


def test_a_log_without_steps_fetches_only_its_last_file(job, hub):
    job.keys["repo_id"] = "lab/live"
    for number in range(5):
        hub.forget_requests()
        append(job.run / "generations.jsonl", [{"completion": str(number)}])
        job.step()
    assert {path[-13:] for path in hub.downloads() if "generations" in path} == {"00003.parquet"}
    assert [row["completion"] for row in hubpub.read_rows(repo_id="lab/live")] == list("01234")


def test_trl_ends_at_its_last_step_and_verl_at_its_closing_line(job):
    trainer, verl = Trainer(job.run), job.home / "outputs/verl"
    for step in (4, 8):
        trainer.launches = 0
        trainer.train(step)
        write(verl / f"rollout_data/{step}.jsonl", as_lines([{"input": "q", "output": "a", "score": 1}]))
        append(verl / "train.log", b"step:%d - critic/score/mean:1.000 - actor/lr:0.5\n" % step)
        job.step()
    assert len(job.files()) > 1 and len(job.files("verl")) > 1
    state = trainer.checkpoint(8) / "trainer_state.json"
    write(state, json.dumps(json.loads(state.read_text()) | {"max_steps": 8}))
    append(verl / "train.log", b"'Final validation metrics: None'\n")
    job.step()
    assert job.files() == job.files("verl") == ["generations.parquet"]


@pytest.mark.parametrize("named", ["", "metrics.jsonl"])
def test_a_push_merges_the_files(job, named):
    append(job.run / "metrics.jsonl", train([1]))
    grow(job, [1], [2], [3])
    before = rows(job.out)
    hubpub.push_generations(job.run / named, to_dir=job.out)
    assert job.files() == ["generations.parquet"] and rows(job.out) == before
    assert pq.read_metadata(job.out / "runs/run/generations.parquet").num_row_groups == 1 and is_sound(job.out)
    assert not job.step().changed


def test_forty_passes_send_each_row_a_few_times_and_keep_few_files(job, hub):
    job.keys["repo_id"] = "lab/live"
    log = as_lines(noise(range(200), each=8))
    # Passes end within a step, whose eval rows then sort before those that are published.
    log = b"".join(
        line.replace(b"train", b"eval") if n % 8 > 5 else line for n, line in enumerate(log.splitlines(True))
    )
    for number in range(40):
        append(job.run / "generations.jsonl", log[len(log) * number // 40 : len(log) * (number + 1) // 40])
        job.step()
        assert sum("generations" in path for path in hub.repo("lab/live").files()) <= shards.MAX_SMALL_FILES
    assert len(datasets.load_dataset("lab/live", split="train")) == 1600 and hubpub.verify(repo_id="lab/live").ok
    job.age()
    job.step()
    assert hub.uploaded_bytes < 4 * len(hub.repo("lab/live").read("runs/run/generations.parquet"))
    assert len(hub.repo("lab/live").pushes()) == 41


def test_going_on_from_a_large_push_neither_fetches_nor_sends_it(job, any_hub, tiny_chunks, parsed, monkeypatch):
    monkeypatch.setattr(shards, "CHEAP_BYTES", 10_000)
    job.keys["repo_id"] = "lab/live"
    append(job.run / "metrics.jsonl", train([1]))
    append(job.run / "generations.jsonl", noise(range(20), each=1, length=100_000))
    hubpub.push_generations(job.run, repo_id="lab/live")
    whole = any_hub.repo("lab/live").read("runs/run/generations.parquet")
    any_hub.forget_requests()
    parsed.clear()
    grow(job, [20])
    assert parsed == [2] and sum(request.sent + request.received for request in any_hub.requests) < len(whole) / 4
    assert any_hub.repo("lab/live").read("runs/run/generations-00000.parquet") == whole
    assert hubpub.verify(repo_id="lab/live", deep=True).ok


def test_a_rival_that_publishes_the_same_new_rows_first(job, hub):
    job.keys["repo_id"] = "lab/live"
    grow(job, [1], [2], [3])
    repo = hub.repo("lab/live")
    start = repo.branches["main"]
    grow(job, [4])
    theirs, repo.branches["main"] = repo.branches["main"], start
    hub.fail("commit", lambda: repo.branches.update(main=theirs))
    grow(job, [5])
    assert [row["global_step"] for row in hubpub.read_rows(repo_id="lab/live")][::2] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("live", [False, True])
def test_a_very_large_run_stays_in_several_files(job, tiny_chunks, monkeypatch, live):
    monkeypatch.setattr(shards, "MAX_SINGLE_FILE_BYTES", 200_000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 50_000)
    for steps in (range(10), range(10, 30), range(30, 32)):
        append(job.run / "generations.jsonl", noise(steps, length=2000))
        changes = job.step() if live else hubpub.push_generations(job.run, to_dir=job.out)
    assert "runs/run/generations-00000.parquet" not in changes.updated
    job.age()
    job.step()
    sizes = [(job.out / "runs/run" / name).stat().st_size for name in job.files()]
    assert "generations.parquet" not in job.files() and all(35_000 < size < 70_000 for size in sizes[:-1])
    assert column(job.out, "generations", "global_step") == sorted([*range(32)] * 4) and is_sound(job.out)
    assert not job.step().changed and not hubpub.push_generations(job.run, to_dir=job.out, replace=True).changed


@pytest.mark.parametrize(
    "gone", ["runs/run/generations-00001.parquet", "runs/run/run_summary.json", "hubpub_index.json"]
)
def test_doctor_repairs_a_live_run_and_the_job_goes_on(job, gone):
    grow(job, [1], [2], [3])
    (job.out / gone).unlink()
    assert not hubpub.verify(job.out).ok and "layout" in [one.kind for one in hubpub.doctor(job.out).findings]
    assert hubpub.doctor(job.out, fix=True).changes.changed and is_sound(job.out)
    assert column(job.out, "generations", "global_step")[::2] == ([1, 3] if "00001" in gone else [1, 2, 3])
    grow(job, [4])
    job.assert_as_pushed()


@pytest.mark.parametrize("pattern", ["runs/run/*-00001.parquet", "runs/run/*.parquet", "hubpub_index.json"])
def test_a_pass_restores_what_the_owner_deleted(job, pattern):
    grow(job, [1], [2], [3])
    for path in job.out.glob(pattern):
        path.unlink()
    assert job.step(keeps_cache=True).changed
    job.assert_as_pushed()


def test_another_run_is_pushed_after_a_shard_was_deleted(job):
    grow(job, [1], [2], [3])
    (job.out / "runs/run/generations-00000.parquet").unlink()
    hubpub.push_generations(write_run(job.home / "wider", generations=completions([1], new=1)), to_dir=job.out)
    assert summary(job.out, "run")["rows"] == {"generations": 4} and is_sound(job.out)


def test_an_altered_or_added_shard_is_not_built_upon(job):
    grow(job, [1], [2], [3])
    folder = job.out / "runs/run"
    write(folder / "generations-00007.parquet", (folder / "generations-00000.parquet").read_bytes())
    assert [problem.kind for problem in hubpub.verify(job.out).problems] == ["extra"]
    assert "generations-00007.parquet" in job.sync().items[0].reason
    job.keys["replace"] = True
    job.step()
    job.assert_as_pushed()


@pytest.mark.parametrize("others", [0, 1])
def test_an_owners_file_with_a_like_name_stays_out_of_the_config(job, others):
    for _ in range(others):
        write_run(job.home / "outputs/other", generations=completions([1]))
    grow(job, [1])
    copy = write(job.out / "runs/run/generations_old.parquet", (job.out / "runs/run/generations.parquet").read_bytes())
    grow(job, [2])
    assert copy.exists() and len(check_dataset.load(job.out, "generations")) == 4 + others and hubpub.verify(job.out).ok


@pytest.mark.parametrize("target", ["to_dir", "repo_id"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_widening_says_so_first_and_holds_few_files_at_a_time(job, hub, cli, monkeypatch, target, dry_run):
    flags = ["--to-dir", job.out] if target == "to_dir" else ["--repo-id", "lab/runs"]
    for number in range(12):
        write_run(job.home / f"outputs/run-{number}", generations=noise(range(number, 25 + number)))
    assert cli("push-generations", job.home / "outputs", *flags).code == 0
    temporary, held, assemble = job.home / "tmp", [], writes.assemble
    temporary.mkdir()

    def measuring(*arguments):
        result = assemble(*arguments)
        held.append(sum(path.stat().st_size for path in Path(temporary).rglob("*")))
        return result

    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(writes, "assemble", measuring)
    monkeypatch.setattr(writes, "_OFFLOAD_BYTES", 1)
    wider = write_run(job.home / "wider", generations=completions([1], new=1))
    done = cli("push-generations", wider, *flags, *["--dry-run"] * dry_run)
    assert done.code == 0 and "which rewrites 12 published files (1." in done.err
    assert len(held) == 13 and max(held) < 400_000 and not list(job.out.glob(".hubpub*"))
    folder = job.out if target == "to_dir" else hub.repo("lab/runs").materialise(job.out)
    assert ("new" in next(hubpub.read_rows(folder))) != dry_run and hubpub.verify(folder).ok


def test_an_idle_pass_prints_one_line(job, cli, monkeypatch):
    for name in ("a", "b"):
        write_run(job.home / "outputs" / name, generations=[{"step": 1}])
    grow(job, [1], [2])
    monkeypatch.setenv("HUBPUB_CACHE", str(job.home / "empty"))
    done = cli("sync", job.config())
    assert (done.code, done.out, done.err) == (0, "Nothing to change: 3 unchanged (--dry-run shows 2 notes)\n", "")
    write(job.home / "outputs/new/generations.jsonl", "")
    done = cli("sync", job.config())
    assert done.out.startswith("Nothing to change: 1 skipped, 3 unchanged") and done.out.count("\n") == 1
