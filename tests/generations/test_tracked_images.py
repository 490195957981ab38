"""Images that a tracker or a table only names. `data/images` is from W&B 0.32 and trackio 0.47, with scripted rows."""

import hashlib
import json
import os
import shutil
import sqlite3
import tracemalloc
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hubpub
from hubpub.dataset import shards
from hubpub.errors import InputError
from hubpub.formats.limits import MAX_IMAGE_BYTES
from tests import DATA, check_dataset
from tests.folders import write
from tests.generations.logs import column, write_run
from tests.generations.test_images import cell, loaded, noise, pixels, table_of
from tests.generations.trackers import _field, _items, framed

IMAGES = DATA / "images"
STAGING = "wandb-data/artifacts/staging"
ASKED = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is it?"}]}]
ANSWER = [{"role": "assistant", "content": "A cat"}]


def rollouts(step, seeds=None, **cells):
    """Rows that differ only in their images, which are given by their seeds."""
    row = {"step": step, "prompt": ASKED, "completion": ANSWER, "accuracy": 1.0, "advantage": 0.0}
    return [row | {"image": [seed]} | cells for seed in seeds or (10 * step, 10 * step + 1)]


def as_table(rows, image):
    def logged(name, value):
        if name == "image":
            return list(map(image, value))
        return json.dumps(value) if type(value) is list else value

    return json.dumps({"columns": list(rows[0]), "data": [list(map(logged, row, row.values())) for row in rows]})


def write_job(job, tables, key="completions", *, side=4, caption=None, is_online=False):
    """Each table follows a row of the Trainer's metrics. An online run's log has no record of its artifacts."""
    home = job / "wandb/offline-run-20260101_000001-abc"
    config = _items({"output_dir": str(job / "vlm"), "seed": 1})
    records = [_field(17, _field(1, "abc") + _field(4, config) + _field(8, "vlm"))]
    records.append(_field(12, _field(2, "*") + _field(4, "train/global_step")))
    for number, rows in enumerate(tables):
        files = {}

        def described(seed, files=files):
            files[path := f"media/images/{seed}.png"] = content = noise(seed, side)
            image = {"_type": "image-file", "path": path, "sha256": hashlib.sha256(content).hexdigest()}
            return image | ({"caption": f"{caption} {seed}"} if caption else {})

        files["t.table.json"] = as_table(rows, described).encode()
        entries = b""
        for name, content in files.items():
            path = write(job / STAGING / f"tmp{number}_{name.split('/')[-1].split('.')[0]}", content)
            entries += _field(4, _field(1, name) + _field(6, str(path)))
        write(home / "files" / (path := f"media/table/{number}.table.json"), as_table(rows, lambda _: "Image"))
        step = rows[0]["step"]
        metrics = {"train/global_step": step, "train/reward": 1.0, "train/rewards/accuracy/mean": 1.0}
        logged = {
            "_type": "table-file",
            "path": path,
            "artifact_path": f"wandb-client-artifact://{number}/t.table.json",
        }
        records.append(_field(2, _items(metrics | {"train/loss": 1 / step, "_step": 2 * number})))
        records += [] if is_online else [_field(8, _field(12, entries) + _field(15, str(number)))]
        records.append(_field(2, _items({key: logged, "train/global_step": step, "_step": 2 * number + 1})))
    write(home / "run-abc.wandb", framed(records))
    return job


def write_completions(job, rows):
    (folder := job / "vlm/completions").mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(rows).drop_columns("image")
    pq.write_table(table, folder / f"completions_{rows[0]['step']:05}.parquet")


def shown(*seeds):
    return pixels([seed and [cell(seed)] for seed in seeds])


def notes_on_images(result):
    return [note for note in result.notes if "images are gone" in note]


def has_no_images(out):
    rows = list(check_dataset.load(out, "generations"))
    return "image" not in rows[0] and not any(text in repr(rows) for text in ("Image", "_type", ".png"))


@pytest.fixture
def job(tmp_path):
    return tmp_path / "job"


@pytest.fixture
def sample(tmp_path):
    return shutil.copytree(IMAGES, tmp_path / "moved", ignore=shutil.ignore_patterns("as-text*"))


@pytest.mark.parametrize("paths", [["."], ["wandb", "wandb-data"], [STAGING, "wandb"]])
def test_wandb_has_its_images_in_the_staging_folder(push, out, sample, paths):
    assert not notes_on_images(push(*(sample / "wandb" / path for path in paths)))
    cells = column(out, "generations", "image")
    digests = [[hashlib.sha256(image["bytes"]).hexdigest()[:4] for image in images] for images in cells]
    steps = [["4b84"], ["f6b1", "1cb9"], [], ["4fba"], ["db63", "1cb9"], []]
    assert digests == [images for images in steps for _ in range(2)]
    assert loaded(out) == pixels(cells) and not list(check_dataset.problems(out))


@pytest.mark.parametrize("paths", [["."], ["vlm.db", "media"]])
def test_trackio_has_its_images_beside_the_database(push, out, sample, paths):
    push(*(sample / "trackio" / path for path in paths))
    cells, files = column(out, "generations", "image"), {path.name: path for path in sample.rglob("*.png")}
    assert list(map(len, cells)) == [1, 1, 2, 2, 0, 0] * 2 and cells[0][0]["path"].startswith("fbcdfc61")
    assert all(image["bytes"] == files[image["path"]].read_bytes() for images in cells for image in images)
    assert loaded(out) == pixels(cells)


@pytest.mark.parametrize(("narrow", "wide"), [("wandb/wandb", "wandb/wandb-data"), ("trackio/vlm.db", "trackio/media")])
def test_images_outside_the_paths_are_left_out_until_their_folder_is_given(push, out, sample, narrow, wide):
    (note,) = notes_on_images(push(sample / narrow))
    assert "`image` is left out" in note and has_no_images(out)
    assert not notes_on_images(push(sample / narrow, sample / wide))
    assert list(map(len, loaded(out))) == [1, 1, 2, 2, 0, 0] * 2
    assert not push(sample / narrow).changed


def test_a_folder_of_images_alone_holds_no_run(push, sample):
    with pytest.raises(InputError, match="holds no run"):
        push(sample / "wandb/wandb-data", sample / "trackio/media")
    with pytest.raises(InputError, match="holds no run"):
        push(sample / "wandb", write(sample / "other/notes.txt", "text").parent)


def test_an_online_run_never_shows_the_word_but_a_model_may_say_it(push, out, job):
    write_job(job, [rollouts(1, prompt="[{1}] or Image?", completion="Image")], is_online=True)
    assert notes_on_images(push(job))
    assert column(out, "generations", "prompt", "completion", "image") == [("[{1}] or Image?", "Image", None)] * 2


@pytest.mark.parametrize("options", [{"drop_column": ["image"]}, {"metrics_only": True}])
def test_no_note_on_images_that_would_stay_out(push, job, options):
    assert not notes_on_images(push(write_job(job, [rollouts(1)]) / "wandb", **options))


@pytest.mark.parametrize("fault", ["gone", "other image", "no image", "pipe", "link"])
def test_only_the_recorded_image_under_the_paths_is_read(push, out, job, tmp_path, fault):
    (path := write_job(job, [rollouts(1)]) / STAGING / "tmp0_10").rename(tmp_path / "outside")
    if fault == "pipe":
        os.mkfifo(path)
    elif fault == "link":
        path.symlink_to(tmp_path / "outside")
    elif fault != "gone":
        write(path, noise(99) if fault == "other image" else b"text")
    (note,) = notes_on_images(push(job))
    assert "null in 1 row," in note and loaded(out) == shown(None, 11)
    (tmp_path / "outside").replace(path)
    assert not notes_on_images(push(job)) and loaded(out) == shown(10, 11)


def test_a_copy_has_its_own_staging_folder(push, out, job, tmp_path):
    shutil.copytree(write_job(job, [rollouts(1)]), tmp_path / "copies/b")
    push(tmp_path / "copies")
    assert loaded(out) == shown(10, 11)


def test_an_image_in_the_runs_own_files(push, out, job):
    files = next(write_job(job, [rollouts(1)], is_online=True).glob("wandb/*/files"))
    write(files / "media/images/a.png", noise(1))
    cells = [{"_type": "image-file", "path": path} for path in ("media/images/a.png", "../../../../a.png")]
    write(job.parent / "a.png", noise(2))
    table = {"columns": ["prompt", "completion", "image"], "data": [["q", "a", one] for one in cells]}
    write(files / "media/table/0.table.json", json.dumps(table))
    push(job)
    assert loaded(out) == pixels([cell(1), None])


def test_too_large_an_image_is_named_unless_it_is_dropped(push, job, tmp_path):
    large = noise(1) + bytes(MAX_IMAGE_BYTES)
    write(write_job(job, [rollouts(1)]) / STAGING / "tmp0_10", large)
    with pytest.raises(InputError, match="tmp0_10: an image is larger than 32 MiB"):
        push(job)
    with pytest.raises(InputError, match=r"generations\.parquet: an image is larger"):
        push(table_of(tmp_path / "table", [{"bytes": large, "path": None}]))
    push(job, drop_column=["image"])


def test_trls_json_text_loads_as_conversations(push, out, job):
    push(write_job(job, [rollouts(1, [1]) + rollouts(1, [2], prompt="Answer in JSON")]))
    rows = [(row["prompt"], row["completion"]) for row in check_dataset.load(out, "generations")]
    assert rows[0] == (ASKED, ANSWER)
    assert column(out, "generations", "prompt", "completion")[1] == ("Answer in JSON", json.dumps(ANSWER))


def test_the_images_of_a_trace_get_a_column(push, out, sample):
    database = sample / "trackio/vlm.db"
    write(sample / "trackio/media/a.png", noise(1))
    image = {"_type": "trackio.image", "file_path": "a.png", "caption": "A cat"}
    turns = [{"role": "user", "content": [{"type": "image", "image": image}, ASKED[0]["content"][1]]}, *ANSWER]
    with closing(sqlite3.connect(database)) as tables, tables:
        tables.execute("DELETE FROM metrics WHERE id IN (2, 4)")
        tables.execute("DROP TABLE traces")
        select = "SELECT run_id, log_id, 'agent' AS key, ? AS messages, '{}' AS metadata FROM metrics WHERE id = 1"
        tables.execute(f"CREATE TABLE traces AS {select}", [json.dumps(turns)])
    for path, images in ((database, None), (database.parent, [cell(1) | {"path": "a.png"}])):
        push(path)
        rows = column(out, "generations", "messages", "messages/content/image", "messages/content/image/caption")
        assert rows == [(ASKED + ANSWER, images, ["A cat"])]


@pytest.mark.parametrize("as_lists", [False, True])
def test_a_parquet_cell_may_have_only_a_path(push, out, tmp_path, as_lists):
    write(tmp_path / "run/pictures/1.png", noise(1))
    write(tmp_path / "data/2.png", noise(2))
    paths = ["pictures/1.png", str(tmp_path / "data/2.png")]
    cells, expected = [{"bytes": None, "path": path} for path in paths], [cell(1), cell(2)]
    if as_lists:
        cells, expected = ([[one, cell(3)] for one in both] for both in (cells, expected))
    table = table_of(tmp_path / "run", cells)
    assert notes_on_images(push(table)) and has_no_images(out)
    push(table, tmp_path / "run/pictures")
    assert column(out, "generations", "image") == [expected[0], None]
    push(table, tmp_path / "data")
    assert column(out, "generations", "image") == expected


def test_a_table_with_other_images_is_another_run(push, tmp_path):
    push(table_of(tmp_path / "run", [cell(1), cell(2)]))
    with pytest.raises(InputError, match="other values"):
        push(table_of(tmp_path / "run", [cell(1), cell(3)]))


def test_trls_files_get_the_images_of_the_call_that_wrote_them(push, out, job):
    other = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "And this?"}]}]
    files = [rollouts(1), rollouts(2, [22, 23], advantage=0.5), rollouts(3) + rollouts(3, [32], prompt=other)]
    files += [rollouts(4), rollouts(5)]
    unique_prompts, other_rows = files[2][::2], rollouts(4, accuracy=0.0)
    write_job(job, [files[0], rollouts(2), files[1], unique_prompts, other_rows])
    for rows in files:
        write_completions(job, rows)
    push(job / "vlm")
    assert has_no_images(out)
    push(job)
    assert loaded(out) == shown(10, 11, 22, 23, 30, None, 32, None, None, None, None)
    push(job / "vlm")
    assert loaded(out)[:4] == shown(10, 11, 22, 23)


def test_images_that_trl_kept_from_an_earlier_batch_are_left_out(push, out, job):
    text_only = rollouts(2, [10, 11], prompt=[{"role": "user", "content": "1 + 1?"}])
    assert any("beside prompts that have none" in note for note in push(write_job(job, [rollouts(1), text_only])).notes)
    assert loaded(out) == shown(10, 11, None, None)


@pytest.mark.parametrize("beside", ["nothing", "completions", "metrics.jsonl"])
def test_published_images_and_captions_outlive_the_staging_folder(push, out, job, beside):
    def logged(steps):
        write_job(
            job, list(map(rollouts, steps)), "samples" if beside == "metrics.jsonl" else "completions", caption="No."
        )
        for step in steps if beside == "completions" else ():
            write_completions(job, rollouts(step))
        if beside == "metrics.jsonl":
            write_run(job / "vlm", metrics=[{"step": step, "reward": 1.0} for step in steps])
        return job

    push(logged([1, 2]))
    for path in (job / STAGING).iterdir():
        path.unlink()
    assert not push(*job.iterdir()).changed
    logged([1, 2, 3, 4])
    for path in (job / STAGING).glob("tmp[012]*"):
        path.unlink()
    push(job)
    assert loaded(out) == shown(10, 11, 20, 21, None, None, 40, 41)
    assert column(out, "generations", "image/caption")[3:7] == [["No. 21"], None, None, ["No. 40"]]
    assert hubpub.verify(out).ok and not list(check_dataset.problems(out))
    push(job, drop_column=["image"])
    assert has_no_images(out) and not any(column(out, "generations", "image/caption"))


@pytest.mark.parametrize("has_files", [False, True])
def test_sync_reads_a_step_again_when_its_images_come(out, job, tmp_path, monkeypatch, has_files):
    monkeypatch.setattr(shards, "CHEAP_BYTES", 0)

    def synced(steps, *paths):
        write_job(job, list(map(rollouts, steps))) if steps else None
        for step in steps if has_files else ():
            write_completions(job, rollouts(step))
        config = f"[[generations]]\npaths = {json.dumps(['job/wandb', 'job/vlm', *paths])}\nto_dir = 'out'\n"
        (item,) = hubpub.sync(write(tmp_path / "hubpub.toml", config)).items
        assert item.status in ("published", "unchanged")

    synced(range(1, 6))
    synced(range(1, 7))
    assert has_no_images(out)
    synced([], "job/wandb-data")
    seeds = [seed for step in range(1, 8) for seed in (10 * step, 10 * step + 1)]
    assert loaded(out) == shown(*seeds[:12])
    synced(range(1, 8), "job/wandb-data")
    shutil.rmtree(job / STAGING)
    synced([], "job/wandb-data")
    hubpub.push_generations([job], to_dir=out)
    assert loaded(out) == shown(*seeds)


@pytest.mark.parametrize("has_pixels", [False, True])
def test_runs_that_had_words_and_descriptions_stay_the_same_runs(push, out, sample, job, has_pixels):
    """hubpub 0.2 published `as-text` from these two."""
    shutil.copytree(IMAGES / "as-text", out)
    write_job(job, [rollouts(1), rollouts(2)])
    for folder in () if has_pixels else (job / STAGING, sample / "trackio/media"):
        shutil.rmtree(folder)
    before = column(out, "generations", "run_id")
    for path in (sample / "trackio", job):
        push(path)
    assert column(out, "generations", "run_id") == before and hubpub.verify(out).ok
    assert column(out, "generations", "prompt").count(ASKED) == 4
    assert sum(map(len, loaded(out))) == 16 if has_pixels else has_no_images(out)


@pytest.mark.slow
def test_only_a_few_steps_images_are_in_memory(push, job, monkeypatch):
    monkeypatch.setattr("hubpub.staging.chunks.CHUNK_BYTES", 2**20)
    monkeypatch.setattr("hubpub.formats.jsonl.BLOCK_BYTES", 2**19)
    push(write_job(job, [rollouts(1)], side=300))
    write_job(job, list(map(rollouts, range(1, 200))), side=300)
    for paths in (job, job / "wandb"):
        os.utime(next(job.glob("wandb/*/*.wandb")))
        tracemalloc.start()
        push(paths)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 199 * 2 * len(noise(1, 300)) / 2
