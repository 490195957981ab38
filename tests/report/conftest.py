import pytest

import hubpub
from hubpub.dataset.lineage import main_line
from hubpub.render import comparison
from tests import DATA


@pytest.fixture(scope="session")
def ablation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablation")
    hubpub.push_generations(DATA / "ablation", to_dir=folder)
    return folder


@pytest.fixture
def report(tmp_path):
    """Push `runs`, or else one of the samples, and report on it."""

    def run(sample=None, push=(), **options):
        source = next((DATA / "reports" / sample).glob("run*")) if sample else tmp_path / "runs"
        hubpub.push_generations(source, to_dir=tmp_path / "dataset", **dict(push))
        return hubpub.report(tmp_path / "dataset", out=tmp_path / "report", **options)

    return run


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of numbers, which drawing would make several times as slow."""
    monkeypatch.setattr(main_line, "drawing", lambda *_: bytes)
    monkeypatch.setattr(comparison, "comparison_png", lambda _: b"")
    monkeypatch.setattr("hubpub.commands.report.documents.draw_comparison", lambda *_: (b"", b""))
