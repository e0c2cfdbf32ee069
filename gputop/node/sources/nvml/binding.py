"""Make the NVML binding's structures cheaper to read. It changes the binding, so only the child uses it."""

import ctypes
from typing import Any

import pynvml

_TEXT_TYPES = (ctypes.c_char, ctypes.c_char_p)


def read_numbers_directly() -> None:
    """Give ctypes' own attribute access back to each structure that has no text.

    The binding runs Python code at each access of a field, only to convert between text and bytes.
    """
    for kind in vars(pynvml).values():
        is_structure = isinstance(kind, type) and issubclass(kind, ctypes.Structure)
        if is_structure and (fields := getattr(kind, "_fields_", ())) and not any(map(_is_text, fields)):
            kind.__getattribute__ = ctypes.Structure.__getattribute__
            kind.__setattr__ = ctypes.Structure.__setattr__


def _is_text(field: tuple[str, type]) -> bool:
    kind: Any = field[1]
    return (kind._type_ if issubclass(kind, ctypes.Array) else kind) in _TEXT_TYPES
