"""Images in a Parquet source are published as images, each once."""

import io
import random

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import hubpub
from tests import check_dataset
from tests.generations.logs import column, write_run


def noise(seed, side=4):
    saved = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.Random(seed).randbytes(3 * side * side)).save(saved, "PNG")
    return saved.getvalue()


def cell(seed, side=4):
    return {"bytes": noise(seed, side), "path": f"{seed}.png"}


def table_of(folder, cells):
    rows = [{"step": 1 + at // 16, "prompt": "q", "completion": f"a{at}", "image": one} for at, one in enumerate(cells)]
    folder.mkdir(exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), folder / "generations.parquet")
    return folder / "generations.parquet"


def pixels(value):
    if isinstance(value, list):
        return list(map(pixels, value))
    return value and (Image.open(io.BytesIO(value["bytes"])) if isinstance(value, dict) else value).tobytes()


def loaded(out):
    return pixels([row["image"] for row in check_dataset.load(out, "generations")])


@pytest.mark.parametrize("cells", [[cell(1), None, cell(2)], [[cell(1), cell(2)], [], None, [None, cell(1)]]])
def test_the_image_feature_of_datasets_stays_one(push, out, tmp_path, cells):
    feature = datasets.List(datasets.Image()) if isinstance(cells[0], list) else datasets.Image()
    table = datasets.Dataset.from_dict({"step": range(len(cells)), "completion": ["a"] * len(cells), "image": cells})
    table.cast_column("image", feature).to_parquet(source := tmp_path / "run.parquet")
    push(source)
    assert loaded(out) == pixels(cells) and column(out, "generations", "image") == cells
    assert not list(check_dataset.problems(out)) and hubpub.verify(out).ok and hubpub.doctor(out).ok
    assert not push(source).changed


@pytest.mark.parametrize(("side", "prompts"), [(100, 40), (800, 7)])
def test_eight_rollouts_cost_one_copy_in_small_row_groups(push, out, tmp_path, side, prompts):
    images = [cell(seed, side) for seed in range(prompts)]
    push(table_of(tmp_path / "run", [image for image in images for _ in range(8)]))
    if side < 800:
        # This rewrites the first run's images as lists.
        push(table_of(tmp_path / "second", [[cell(1)]]))
    published = out / "runs/run/generations.parquet"
    assert published.stat().st_size < 1.1 * sum(len(image["bytes"]) for image in images)
    file = pq.ParquetFile(published)
    assert max(file.read_row_group(group).nbytes for group in range(file.num_row_groups)) < 100 * 10**6
    assert column(out, "generations", "image")[: 8 * prompts : 8] == images


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_images_stay_images_beside_runs_with_lists_or_text(push, out, tmp_path, order):
    sources = {
        "a": table_of(tmp_path / "a", [cell(1)]),
        "b": table_of(tmp_path / "b", [[cell(2), cell(3)]]),
        "c": write_run(tmp_path / "c", generations=[{"step": 1, "completion": "a", "image": "cat.png"}]),
    }
    for name in order:
        push(sources[name])
    assert loaded(out) == pixels([[cell(1)], [cell(2), cell(3)], None])
    assert column(out, "generations", "image") == [cell(1), [cell(2), cell(3)], "cat.png"]
    assert not push(*sources.values()).changed
    hubpub.remove(["b"], to_dir=out)
    assert loaded(out) == pixels([cell(1), None])
    hubpub.remove(["a"], to_dir=out)
    assert [row["image"] for row in check_dataset.load(out, "generations")] == ["cat.png"]


def test_other_bytes_never_reach_the_image_column(push, out, tmp_path):
    broken = {"bytes": noise(1, 50)[:-2000], "path": "cut.png"}
    push(table_of(tmp_path / "run", [cell(1), broken, {"bytes": b"RIFF....WAVE", "path": "a.wav"}]))
    assert loaded(out) == pixels([cell(1), None, None])
    assert [one["path"] for one in column(out, "generations", "image")] == ["1.png", "cut.png", "a.wav"]


def test_only_an_images_file_name_is_published(push, out, tmp_path):
    push(table_of(tmp_path / "run", [cell(1) | {"path": "/home/ada/data/cat.png"}]))
    assert column(out, "generations", "image")[0]["path"] == "cat.png"


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize(("dropped", "left"), [("image", None), ("image.path", cell(1) | {"path": None})])
def test_a_drop_takes_images_or_their_names_out(push, out, tmp_path, later, dropped, left):
    source = table_of(tmp_path / "run", [cell(1)])
    if later:
        push(source)
    push(source, drop_column=[dropped])
    assert column(out, "generations", "image") == [left] and not list(check_dataset.problems(out))
    assert not push(source).changed


@pytest.mark.parametrize("is_embedded", [True, False])
def test_an_image_inside_a_conversation_gets_a_column(push, out, tmp_path, is_embedded):
    (tmp_path / "run").mkdir()
    (file := tmp_path / "run/cat.png").write_bytes(noise(1))
    image = {"bytes": noise(1) if is_embedded else None, "path": str(file)}
    prompt = [{"role": "user", "content": [{"type": "image", "image": image}, {"type": "text", "text": "What?"}]}]
    table = pa.table({"step": [1], "prompt": [prompt], "completion": ["A cat."]})
    pq.write_table(table, tmp_path / "run/generations.parquet")
    push(tmp_path / "run/generations.parquet", tmp_path / "run")
    (row,) = check_dataset.load(out, "generations")
    assert row["prompt"] == [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What?"}]}]
    assert pixels(row["prompt/content/image"]) == pixels([cell(1)])


@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("dropped", ["answer_key", "info.answer_key", "diagram"])
def test_a_drop_reaches_an_image_inside_an_object(push, out, tmp_path, later, dropped):
    info = {"figure": cell(1), "answer_key": {"text": "7", "diagram": cell(2)}}
    pq.write_table(pa.table({"step": [1], "completion": ["a"], "info": [info]}), source := tmp_path / "run.parquet")
    if later:
        push(source)
    push(source, drop_column=[dropped])
    (row,) = hubpub.read_rows(out)
    assert row["info/figure"] == [cell(1)] and "2.png" not in repr(row)
