"""The protobuf messages of podresources.proto.

They are built at run time, because generated code would tie us to one version of protobuf.
"""

import re
from functools import cache
from importlib import resources
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_MESSAGE = re.compile(r"^message (\w+) \{(.*?)\}", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"(repeated )?(\w+) (\w+) = (\d+);")


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"v1.{name}"))


def entries(response: bytes) -> frozenset[bytes]:
    """The pods or devices of a response, undecoded. The kubelet sends them in no fixed order."""
    return frozenset(message_class("Entries").FromString(response).entries)


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    text = resources.files("gputop.node.sources").joinpath("podresources.proto").read_text(encoding="utf-8")
    file = descriptor_pb2.FileDescriptorProto(name="podresources.proto", package="v1", syntax="proto3")
    for message_name, body in _MESSAGE.findall(text):
        message = file.message_type.add(name=message_name)
        for repeated, kind, name, number in _FIELD.findall(body):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind == "string":
                field.type = field.TYPE_STRING
            else:
                field.type, field.type_name = field.TYPE_MESSAGE, f".v1.{kind}"
    field = file.message_type.add(name="Entries").field.add(name="entries", number=1)
    field.label, field.type = field.LABEL_REPEATED, field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
