import hashlib

import pytest

import hubpub
from hubpub.formats import jsonl
from hubpub.render import comparison, curves
from hubpub.staging import chunks
from hubpub.tables import sorting


@pytest.fixture(autouse=True)
def quick_curves(request, monkeypatch):
    """Drawing takes most of a small push, so only tests that ask for `real_curves` pay for it."""
    if "real_curves" not in request.fixturenames:
        monkeypatch.setattr(curves, "draw_curves", lambda *drawn: hashlib.sha256(repr(drawn).encode()).digest())
        monkeypatch.setattr(comparison, "comparison_png", lambda plots: hashlib.sha256(repr(plots).encode()).digest())


@pytest.fixture
def real_curves():
    pass


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def push(out):
    return lambda *paths, **options: hubpub.push_generations(paths, **{"to_dir": out, **options})


@pytest.fixture
def tiny_chunks(monkeypatch):
    """A few hundred rows then cross every boundary that a gigabyte does."""
    monkeypatch.setattr(jsonl, "BLOCK_BYTES", 700)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 2500)
    monkeypatch.setattr(sorting, "BUCKET_BYTES", 4000)
