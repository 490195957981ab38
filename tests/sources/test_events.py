import struct

import pytest
from tensorboardX.proto.event_pb2 import Event

from hubpub.formats.events import EventFile
from hubpub.run import Reading
from tests.folders import write
from tests.sources.logs import Read, _record, write_events


@pytest.mark.parametrize(
    ("tensor", "value"),
    [
        ({"dtype": "DT_FLOAT", "float_val": [0.25]}, 0.25),
        ({"dtype": "DT_FLOAT"}, 0.0),
        ({"dtype": "DT_DOUBLE", "tensor_content": struct.pack("<d", 0.1)}, 0.1),
        ({"dtype": "DT_INT64", "int64_val": [2**60 + 1]}, 2**60 + 1),
        ({"dtype": "DT_INT32", "tensor_content": struct.pack("<i", -3)}, -3),
        ({"dtype": "DT_HALF", "half_val": [0xC100]}, -2.5),
        ({"dtype": "DT_BFLOAT16", "half_val": [0x3FC0]}, 1.5),
        ({"dtype": "DT_FLOAT", "tensor_shape": {"dim": [{"size": 2}]}, "float_val": [1, 2]}, None),
    ],
)
def test_a_scalar_that_is_stored_as_a_tensor(tmp_path, tensor, value):
    values = [{"tag": "zero", "simple_value": 0.0}, {"tag": "x", "tensor": tensor}]
    event = Event(wall_time=1.8e9, step=7, summary={"value": values})
    (row,) = Read(write(tmp_path / "events.out.tfevents.1", _record(event))).metrics
    assert (row["global_step"], row["zero"], row.get("x")) == (7, 0.0, value)


def test_a_change_to_any_byte_is_noticed(tmp_path):
    data = write_events(tmp_path / "events", [(0, {"a": 1}), (300, {"a": 2, "b": 3})]).read_bytes()
    for at in range(len(data)):
        changed = data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]
        launch = EventFile(write(tmp_path / "events", changed), is_newest=True)
        assert len(list(launch.scalars(Reading(skip_bad_lines=True)))) < 3
        assert launch.is_cut
