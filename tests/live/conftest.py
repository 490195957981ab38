import pytest

from hubpub.staging.logs import ChunkStager
from tests.generations.conftest import quick_curves, real_curves, tiny_chunks  # noqa: F401
from tests.live.jobs import Job


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def parsed(monkeypatch):
    """The number of generations in each chunk that was parsed."""
    counts, stage = [], ChunkStager.stage

    def counting(self, pieces, scratch):
        is_metrics = pieces[0].rules.is_metrics
        staged = stage(self, pieces, scratch)
        counts.extend([] if is_metrics else [staged.table.rows])
        return staged

    monkeypatch.setattr(ChunkStager, "stage", counting)
    return counts
