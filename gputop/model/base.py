"""The base classes of gputop's immutable structs."""

import msgspec


class Wire(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base class for a part of a Kubernetes object.

    It decodes from the API's camelCase JSON and ignores the fields that it does not declare.
    """


class Record(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The base class for gputop's own immutable records.

    The garbage collector does not track them, so one must never be part of a reference cycle.
    """
