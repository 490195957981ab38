"""Reading plain scalars in bulk gives what the exact reader gives, for sound, cut and damaged event files."""

import random
import struct
from types import SimpleNamespace

import pytest
from tensorboardX.proto.event_pb2 import Event

from hubpub.errors import InputError
from hubpub.formats import events
from hubpub.formats.overwrites import refusing_overwrites
from hubpub.formats.plain_scalars import PlainScalars
from hubpub.run import Reading
from tests.folders import write
from tests.sources.logs import _record, write_events

pytestmark = pytest.mark.filterwarnings("error")

TAGS = ["a", "", "train/loss", "准确", "\t\x10\x15", "long" * 40, "longer" * 200]
STEPS = [0, 1, 9, 127, 128, 20_000, 2**56 - 1, 2**56, 2**63 - 1, -1]
SIGNALLING_NAN = b"\x01\x00\x80\x7f"


def framed(data):
    return _record(SimpleNamespace(SerializeToString=lambda: data))


def scalar(rng):
    value = {"tag": rng.choice(TAGS), "simple_value": rng.choice([rng.random(), 0.0, -0.0, float("inf")])}
    return Event(wall_time=1.8e9 + rng.random(), step=rng.choice(STEPS), summary={"value": [value]})


def unusual(rng):
    plain, event = scalar(rng).SerializeToString(), scalar(rng)
    values = [
        {"tag": "tensor", "tensor": {"dtype": "DT_FLOAT", "float_val": [0.5]}},
        {"tag": "text", "tensor": {"string_val": [b"words"]}},
        {"tag": "described", "simple_value": 1, "metadata": {"display_name": "x"}},
        # Sound records inside another record are not events.
        {"tag": "image", "image": {"encoded_image_string": framed(plain) * 3}},
    ]
    others = [Event(wall_time=1.0, step=3, summary={"value": [value]}).SerializeToString() for value in values]
    no_time, two_events, step_last = plain[9:], plain + event.SerializeToString(), plain + b"\x10\x05"
    padded_step = plain[:9] + b"\x10\x85\x80\x00" + Event(summary=event.summary).SerializeToString()
    return rng.choice([*others, no_time, two_events, step_last, padded_step, plain[:-4] + SIGNALLING_NAN, b""])


def spoilt(records, rng):
    data = b"".join(map(framed, records))
    at, index = rng.randrange(len(data)), rng.randrange(len(records))
    not_protobuf = [*records[:index], records[index][:-1], *records[index:]]
    return [
        data,
        data[:at],
        data[:at] + bytes(len(data) - at),
        data[:at] + data[at + 1 :],
        data[:at] + rng.randbytes(20) + data[at + 20 :],
        b"".join(map(framed, not_protobuf)),
    ]


def outcome(path, is_newest, skip_bad_lines):
    launch, reading, found = events.EventFile(path, is_newest), Reading(skip_bad_lines), []
    try:
        with refusing_overwrites():
            found.extend(launch.scalars(reading))
    except InputError as error:
        found.append(str(error))
    # As text, NaN equals itself, and 0 differs from -0.0.
    return list(map(repr, found)), launch, reading


def check(path, monkeypatch, is_newest=True, skip_bad_lines=True):
    in_bulk = outcome(path, is_newest, skip_bad_lines)
    with monkeypatch.context() as patch:
        patch.setattr(PlainScalars, "stretch_at", lambda *_: None)
        assert in_bulk == outcome(path, is_newest, skip_bad_lines)
    return in_bulk


@pytest.mark.parametrize("seed", range(40))
def test_any_file_reads_the_same(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(events, "_BLOCK_BYTES", rng.choice([100, 700, 5000, 2**19]))
    share = rng.choice([0, 0.1, 0.6])
    records = [unusual(rng) if rng.random() < share else scalar(rng).SerializeToString() for _ in range(80)]
    for data in spoilt(records, rng):
        check(write(tmp_path / "events", data), monkeypatch, rng.random() < 0.5, rng.random() < 0.5)


def test_a_change_to_any_byte_is_noticed(tmp_path, monkeypatch):
    data = write_events(tmp_path / "events", [(0, {"a": 1}), (300, {"a": 2, "b": 3})]).read_bytes()
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        _, launch, _ = check(write(tmp_path / "events", changed), monkeypatch)
        assert launch.is_cut


def test_ordinary_scalars_are_read_in_bulk(tmp_path):
    data = write_events(tmp_path / "events", [(step, {"a": 1, "long" * 40: 2}) for step in range(200)]).read_bytes()
    after_version = 16 + struct.unpack_from("<Q", data)[0]
    _, records, size = PlainScalars(data, events._tag_in).stretch_at(after_version, 2)
    assert (records, size) == (400, len(data) - after_version)
