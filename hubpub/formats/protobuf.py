"""Parse protobuf messages from a list of the fields that we need, without installing the packages that define them."""

from collections.abc import Callable, Mapping
from typing import Any

# Message name -> field name -> (field number, type). A type names a scalar or a message, and ends in [] if repeated.
MessageFields = Mapping[str, Mapping[str, tuple[int, str]]]


def parser(name: str, messages: MessageFields) -> Callable[[bytes], Any]:
    """A function that parses the message `name`, and skips the fields that are not listed."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    # proto2, so that `HasField` tells a logged 0 from a missing value.
    file = descriptor_pb2.FileDescriptorProto(name="messages.proto", syntax="proto2")
    for message_name, fields in messages.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, spelt) in fields.items():
            kind = spelt.removesuffix("[]")
            field = message.field.add(name=field_name, number=number)
            field.label = kinds.LABEL_OPTIONAL if kind == spelt else kinds.LABEL_REPEATED
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name)).FromString
