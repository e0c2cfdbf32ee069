"""Build a struct from another process's data, so that one invalid value does not cost all the others."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

_DROP = object()

_type_info: Callable[[Any], inspect.Type] = cache(inspect.type_info)


def convert_valid(data: Any, kind: type[T], *, strict: bool = True) -> tuple[T, set[str]]:
    """Convert plain data to a struct, and return it with the names of the fields that were out of range.

    A number outside its field's range, or a word that only a newer gputop knows, is left out, so the field
    takes its default. A value of the wrong type raises `msgspec.ValidationError`.
    """
    out_of_range: set[str] = set()
    try:
        return msgspec.convert(data, kind, strict=strict), out_of_range
    except msgspec.ValidationError:
        valid = _valid_part(data, _type_info(kind), "", out_of_range)
        return msgspec.convert(valid, kind, strict=strict), out_of_range


def _valid_part(value: Any, kind: inspect.Type, field: str, out_of_range: set[str]) -> Any:
    """Return the value without its invalid parts, or `_DROP` if nothing of it can be kept."""
    match kind, value:
        case inspect.UnionType(types=types), _:  # Always `X | None`.
            return _valid_part(value, types[0], field, out_of_range)
        case inspect.LiteralType(values=words), str():
            return value if value in words else _DROP
        case (inspect.IntType() | inspect.FloatType()) as number, _ if _is_outside(value, number):
            out_of_range.add(field)
            return _DROP
        case inspect.VarTupleType(item_type=item_type), list():
            items = (_valid_part(item, item_type, field, out_of_range) for item in value)
            return [item for item in items if item is not _DROP]
        case inspect.DictType(value_type=value_type), dict():
            # Counts that add up to a whole mean nothing with one of them left out.
            items = (_valid_part(item, value_type, field, out_of_range) for item in value.values())
            return _DROP if any(item is _DROP for item in items) else value
        case inspect.StructType() as struct, dict():
            return _valid_fields(value, struct, out_of_range)
    return value


def _valid_fields(value: dict[str, Any], struct: inspect.StructType, out_of_range: set[str]) -> Any:
    kept = {}
    for field in struct.fields:
        if field.name not in value:
            continue
        item = _valid_part(value[field.name], field.type, field.name, out_of_range)
        if item is not _DROP:
            kept[field.name] = item
        elif field.required:
            return _DROP
    return kept


def _is_outside(value: Any, number: inspect.IntType | inspect.FloatType) -> bool:
    if number.ge is None or number.le is None:
        return False
    if isinstance(value, str) and value.removeprefix("-").isdecimal():  # From a Prometheus label.
        value = float(value)
    return type(value) in (int, float) and not number.ge <= value <= number.le
