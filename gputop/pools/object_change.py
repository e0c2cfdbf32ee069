"""A change to a ConfigMap, a ClusterPolicy or a MachineSet: its patch, its diff, and who may make it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from gputop.kube.paths import collection_path, plural_of
from gputop.model.k8s.config_objects import ConfigObject
from gputop.pools.records import FieldChange
from gputop.util.patches import merge_patch
from gputop.util.yaml_text import dump_yaml


class ObjectChange(NamedTuple):
    """The fields of one object that an apply sets."""

    target: ConfigObject
    """Without a uid if it is to be created."""
    fields: tuple[FieldChange, ...]
    owner: str = ""
    """Where the change must be made, if gputop may not make it."""
    source_fields: tuple[FieldChange, ...] = ()
    """The change as it is written there, if that differs, as in a chart's values."""
    waits: bool = False
    """It depends on a change that an owner has yet to make."""
    deletes: bool = False
    pool: str = ""
    """For a MachineSet, the pool that it belongs to."""
    still_needed: tuple[FieldChange, ...] = ()
    """In a rollback, the recorded fields that stay for now, and that a later one may undo."""

    @property
    def is_written(self) -> bool:
        return not (self.owner or self.waits)

    @property
    def patch(self) -> dict[str, Any]:
        return nested((field.path, field.new) for field in self.fields)

    @property
    def result(self) -> ConfigObject:
        """The object after the change."""
        return replace(
            self.target, **merge_patch({"spec": self.target.spec, "data": self.target.data}, self.patch)
        )

    @property
    def diff(self) -> list[str]:
        fields = self.source_fields if self.owner and self.source_fields else self.fields
        before = dump_yaml(_without_unset(nested((field.path, field.old) for field in fields)))
        after = dump_yaml(_without_unset(nested((field.path, field.new) for field in fields)))
        return list(_diff_lines(*(text.removeprefix("{}\n").splitlines() for text in (before, after))))


def path_of(obj: ConfigObject) -> str:
    return f"{collection_path(obj.api_version, plural_of(obj.kind), obj.namespace)}/{obj.name}"


def field_changes(obj: ConfigObject, wanted: Iterable[tuple[Sequence[str], Any]]) -> tuple[FieldChange, ...]:
    """Return a change for each path whose value in the object is not the wanted one."""
    fields = (FieldChange(path=tuple(path), old=obj.value_at(path), new=value) for path, value in wanted)
    return tuple(field for field in fields if field.old != field.new)


def nested(values: Iterable[tuple[Sequence[str], Any]]) -> dict[str, Any]:
    """Return the merge patch that sets each path to its value."""
    patch: dict[str, Any] = {}
    for (*parents, last), value in values:
        level = patch
        for key in parents:
            level = level.setdefault(key, {})
        level[last] = value
    return patch


def _without_unset(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: kept for key, item in value.items() if (kept := _without_unset(item)) not in (None, {})}


def _diff_lines(before: list[str], after: list[str]) -> Iterator[str]:
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        yield from (f"{' ' if kind == 'equal' else '-'} {line}" for line in before[start:end])
        if kind != "equal":
            yield from (f"+ {line}" for line in after[new_start:new_end])
