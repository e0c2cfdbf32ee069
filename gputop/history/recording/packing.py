"""Stores a value that changes little from one moment to the next in few bytes.

A value is split into its shape, in which each number is 0, and the list of those numbers. While the shape
stays the same, only the numbers' differences from an earlier, whole copy are stored.
"""

import zlib
from collections.abc import Iterator
from operator import add, sub
from typing import Any, NamedTuple

import msgspec

_SCALE = 10_000
"""A fraction keeps four decimals."""
_LARGEST = 2**60 // _SCALE
"""A larger number stays in the shape, since its difference from another might not fit in 64 bits."""
_MAX_UNPACKED_BYTES = 64 << 20


class Split(NamedTuple):
    """A value of dicts, lists and scalars, with its numbers taken out."""

    shape: Any
    numbers: list[int]
    """Twice each whole number; for a fraction, twice its ten-thousandths, plus one."""


def split(value: Any) -> Split:
    numbers: list[int] = []

    def shape_of(part: Any) -> Any:
        kind = type(part)
        if kind is dict:
            return {key: shape_of(each) for key, each in part.items()}
        if kind is list or kind is tuple:
            return [shape_of(each) for each in part]
        if (kind is int or kind is float) and -_LARGEST < part < _LARGEST:
            numbers.append(2 * round(part * _SCALE) + 1 if part % 1 else 2 * int(part))
            return 0
        return part

    return Split(shape_of(value), numbers)


def join(whole: Split) -> Any:
    numbers: Iterator[int] = iter(whole.numbers)

    def filled(part: Any) -> Any:
        kind = type(part)
        if kind is dict:
            return {key: filled(each) for key, each in part.items()}
        if kind is list:
            return [filled(each) for each in part]
        if kind is int and not part:
            half, is_fraction = divmod(next(numbers), 2)
            return half / _SCALE if is_fraction else half
        return part

    try:
        return filled(whole.shape)
    except StopIteration:
        raise ValueError("a part has too few numbers") from None


def pack_whole(whole: Split) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(whole))


def pack_change(numbers: list[int], base: list[int]) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(list(map(sub, numbers, base))))


def unpack_whole(data: bytes) -> Split:
    return msgspec.msgpack.decode(_inflated(data), type=Split)


def unpack_change(data: bytes, base: Split) -> Split:
    differences = msgspec.msgpack.decode(_inflated(data), type=list[int])
    return Split(base.shape, list(map(add, differences, base.numbers)))


def _inflated(data: bytes) -> bytes:
    inflater = zlib.decompressobj()
    inflated = inflater.decompress(data, _MAX_UNPACKED_BYTES)
    if not inflater.eof:
        raise ValueError("a part is cut short or too large")
    return inflated
