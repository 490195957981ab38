import errno

import pytest

from hubpub.errors import TargetError
from hubpub.runtime.scratch import scratch_space


@pytest.fixture(autouse=True)
def own_tmpdir(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def test_a_running_command_keeps_its_files(tmp_path):
    with scratch_space() as first:
        (kept := first.path()).touch()
        with scratch_space():
            assert kept.exists()
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_tmpdir(tmp_path):
    with pytest.raises(TargetError, match="TMPDIR"), scratch_space():
        raise OSError(errno.ENOSPC, "No space left on device")
    assert not list(tmp_path.iterdir())
