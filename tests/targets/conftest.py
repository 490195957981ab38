import pytest

from hubpub.runtime.scratch import scratch_space


@pytest.fixture
def scratch():
    with scratch_space() as space:
        yield space
