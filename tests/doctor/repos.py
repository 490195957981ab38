"""Build broken repos, and ask real `datasets` and DuckDB what they make of them."""

import json
import tempfile

import datasets
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from packaging.version import Version

import hubpub
from tests import check_dataset
from tests.folders import contents

OWNERS_TEXT = "# My data\n\nA paragraph that the owner wrote.\n"
DATASETS = Version(datasets.__version__).release
FIRST, SECOND = "data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"


def build(folder, files, **metadata):
    """A dict of columns is a Parquet table, and a list is JSON Lines."""
    front = yaml.safe_dump({"license": "mit", **metadata}, sort_keys=False)
    for path, content in {"README.md": f"---\n# The owner's comment\n{front}---\n{OWNERS_TEXT}", **files}.items():
        place = folder / path
        place.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | pa.Table):
            pq.write_table(pa.table(content), place)
        elif isinstance(content, list):
            place.write_text("".join(json.dumps(row) + "\n" for row in content))
        else:
            place.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def load(folder, config=None, split="train"):
    with tempfile.TemporaryDirectory() as cache:
        return datasets.load_dataset(str(folder), config, split=split, cache_dir=cache, keep_in_memory=True)


def loads(folder, config=None):
    try:
        load(folder, config, split=None)
    except Exception:
        return False
    return True


def rows(folder, config=None, split="train"):
    return [bare(check_dataset.decode(row)) for row in load(folder, config, split)]


def searched_rows(folder):
    """As the viewer builds its index: every feature, from all files, with no union by name. None if that fails."""
    columns = ", ".join(f'"{name}"' for name in load(folder).features)
    files = sorted(map(str, folder.glob("data/*.parquet")))
    try:
        found = duckdb.connect().sql(f"SELECT {columns} FROM read_parquet({files})").to_arrow_table()
    except duckdb.Error:
        return None
    return [bare(check_dataset.decode(row)) for row in found.to_pylist()]


def bare(value):
    """Without nulls, since a missing key reads as null."""
    if isinstance(value, dict):
        return {key: bare(item) for key, item in value.items() if item is not None}
    return list(map(bare, value)) if isinstance(value, list) else value


def faults(result):
    return [finding for finding in result.findings if finding.severity == "fault"]


def fix(folder):
    """Repair a folder, and check what every repair promises."""
    before = contents(folder)
    result = hubpub.doctor(folder, fix=True)
    assert result.ok, result.decisions
    after = contents(folder)
    assert before.keys() <= after.keys()
    if OWNERS_TEXT.encode() in before.get("README.md", b""):
        assert all(text.encode() in after["README.md"] for text in (OWNERS_TEXT, "owner's comment", "license: mit"))
    again = hubpub.doctor(folder, fix=True)
    assert again.ok and not again.changes.changed and contents(folder) == after
    return result


def decision(folder):
    """What a repair that must change nothing asks for."""
    before = contents(folder)
    result = hubpub.doctor(folder, fix=True)
    assert not result.ok and contents(folder) == before
    return "\n".join(result.decisions)
