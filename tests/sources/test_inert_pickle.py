"""No pickle runs, and no pickle makes the reader fail in any other way than `BadPickle`."""

import collections
import os
import pickle
import random

import pytest

from hubpub.formats.inert_pickle import BadPickle, GlobalName, load


class Hostile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


PLAIN = {"a": [1, -(2**70), 0.5, None, True, "é", (1, (2, 3), 4, 5)], (1, "b"): {"c": 2**20}}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_values_come_back_and_objects_stay_inert(tmp_path, protocol):
    assert load(pickle.dumps(PLAIN, protocol)) == PLAIN
    call, ordered = load(pickle.dumps([Hostile(tmp_path / "ran"), collections.OrderedDict(x=1)], protocol))
    assert (call.kind.name, call.arguments) == ("mkdir", (str(tmp_path / "ran"),)) and not (tmp_path / "ran").exists()
    assert (ordered.kind, ordered.entries) == (GlobalName("collections", "OrderedDict"), {"x": 1})


def test_a_key_that_would_take_for_ever_to_hash_is_refused():
    doubling = b"".join(b"h%ch%c\x86q%c0" % (level, level, level + 1) for level in range(100))
    with pytest.raises(BadPickle, match="keys"):
        load(b"\x80\x02)q\x000" + doubling + b"}h\x64Ns.")


def test_a_huge_memo_index_or_length_allocates_nothing():
    assert load(b"\x80\x02Nr\xff\xff\xff\x7f.") is None
    with pytest.raises(BadPickle):
        load(b"\x80\x04\x8e" + (2**62).to_bytes(8, "little"))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_damaged_pickles():
    draw, outcomes = random.Random(0), collections.Counter()
    for _ in range(5000):
        data = bytearray(pickle.dumps([PLAIN, Hostile("x"), {1, 2}], draw.choice([2, 4])))
        for _ in range(draw.randint(1, 4)):
            at = draw.randrange(len(data))
            data[at : at + draw.randrange(3)] = draw.randbytes(draw.randrange(3))
        try:
            load(bytes(data))
            outcomes["read"] += 1
        except BadPickle:
            outcomes["refused"] += 1
    assert min(outcomes["read"], outcomes["refused"]) > 100
