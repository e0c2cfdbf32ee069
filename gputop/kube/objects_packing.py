"""The items of an `--objects` file, each tidied and packed as it is parsed.

Parsed JSON takes 10 to 25 times the memory of its text, so only one item at a time is held in that form.
"""

import pickle
from typing import Any

from gputop.util.errors import InputError

MAX_DEPTH = 100
MAX_OBJECTS = 300_000
"""Twice as many as the pods that Kubernetes supports in one cluster."""
MAX_OBJECT_CHARS = 8 << 20
"""etcd stores no object of more than 1.5 MiB, and indentation makes it a few times that."""

EXPORT_HINT = "Make it with: kubectl get nodes,pods -A -o json"
# Unquoted in YAML, these would be read as numbers or booleans.
_TEXT_MAPS = {"labels", "annotations", "nodeSelector", "matchLabels", "data"}
_TEXT_FIELDS = {"name", "namespace", "uid", "resourceVersion", "nodeName", "key", "value", "values"}


class Packed:
    """A parsed value, in about the memory of its text."""

    __slots__ = ("_data",)

    def __init__(self, value: object) -> None:
        self._data = pickle.dumps(value)

    def __len__(self) -> int:
        return len(self._data)

    def take(self) -> Any:
        """Return the value, and free the memory. This works once."""
        data, self._data = self._data, b""
        return pickle.loads(data)


class Packer:
    """The packer and counter of one file's items. `what` names the file in errors."""

    def __init__(self, what: str) -> None:
        self.what = what
        self._count = 0

    def pack(self, value: object, depth: int) -> Packed | None:
        """Pack an item or a document that is nested `depth` levels deep. A null stays None."""
        items = value.get("items") if isinstance(value, dict) else value
        uncounted = sum(not isinstance(each, Packed) for each in items) if isinstance(items, list) else 0
        self._count += max(uncounted, 1)
        if self._count > MAX_OBJECTS:
            raise too_many(self.what)
        return None if value is None else Packed(normalise(value, self.what, depth))


def too_many(what: str) -> InputError:
    return InputError(f"{what} holds more than {MAX_OBJECTS:,} objects. Export fewer.")


def too_large(place: str) -> InputError:
    return InputError(f"{place} holds a value that is too large for a Kubernetes object. {EXPORT_HINT}")


def too_deep(place: str) -> InputError:
    return InputError(f"{place} is nested more than {MAX_DEPTH} levels deep. {EXPORT_HINT}")


def normalise(value: Any, place: str, depth: int = 0) -> Any:
    """Drop nulls and managedFields, and convert to strings the values that the API defines as strings."""
    if depth > MAX_DEPTH:
        raise too_deep(place)
    if isinstance(value, list):
        return [normalise(item, place, depth + 1) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    result: dict[str, Any] = {}
    for key, item in value.items():
        if type(item) is not str:
            if key == "managedFields" or (item is None and key != "items"):
                continue
            if key in _TEXT_MAPS and isinstance(item, dict):
                item = {name: _text(entry) for name, entry in item.items()}
            elif key in _TEXT_FIELDS and value.get("kind") != "PriorityClass":
                item = list(map(_text, item)) if isinstance(item, list) else _text(item)
            elif key == "status" and isinstance(item, bool):
                item = str(item)
            item = normalise(item, place, depth + 1)
        result[str(key)] = item
    return result


def _text(value: object) -> object:
    if isinstance(value, bool | int | float):
        return str(value).lower()
    return "" if value is None else value
