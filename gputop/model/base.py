"""The base of the parts of Kubernetes objects."""

import msgspec


class Wire(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """Decodes from the API's camelCase JSON and ignores the fields that it does not declare."""


class Record(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An immutable record that holds no cycle."""
