"""OTLP's protobuf messages with some fields declared otherwise, so that the same bytes can be read in another way."""

from collections.abc import Callable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.logs.v1 import logs_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2

Declaration = descriptor_pb2.DescriptorProto
Field = descriptor_pb2.FieldDescriptorProto


def redeclared(change: Callable[[Declaration], None]) -> dict[str, Any]:
    """The classes of the messages by name, after `change` has had each message's declaration."""
    pool, names = descriptor_pool.DescriptorPool(), {}
    for module in (common_pb2, resource_pb2, trace_pb2, logs_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for top in file.message_type:
            names[top.name] = f"{file.package}.{top.name}"
            names |= {each.name: f"{names[top.name]}.{each.name}" for each in top.nested_type}
            for message in (top, *top.nested_type):
                change(message)
        pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(full)) for name, full in names.items()}


def as_bytes(field: Field) -> None:
    """Leave a string or a message unparsed."""
    field.type = Field.TYPE_BYTES
    field.ClearField("type_name")
