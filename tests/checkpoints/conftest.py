import pytest

from tests.checkpoints.models import BASE, SHARDED, copy
from tests.generations.conftest import quick_curves, real_curves  # noqa: F401


@pytest.fixture
def model(tmp_path):
    return copy(BASE, tmp_path / "model")


@pytest.fixture
def sharded(tmp_path):
    return copy(SHARDED, tmp_path / "sharded")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "release"
