"""Read the settings: one YAML file, then `GPUTOP_*` variables, then flags, each over the one before."""

import math
import os
import re
import types
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml

from gputop.model.settings import Settings
from gputop.util.errors import InputError
from gputop.util.files import decode_text, read_bytes
from gputop.util.text import closest, excerpt, printable, suggestion
from gputop.util.units import MIB, parse_duration, parse_memory
from gputop.util.yamlsafe import compose_document

MAX_FILE_BYTES = MIB
PREFIX = "GPUTOP_"

_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}
# Kubernetes sets such variables in every pod for a Service whose name starts with gputop.
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT(_\d+_\w+)?)$")


class _Given(NamedTuple):
    """Something that the user wrote, and where."""

    value: "str | list[_Given] | dict[str, _Given] | None"
    place: str
    key_place: str = ""


def default_path(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "gputop" / "config.yaml"


def load_settings(
    path: str | None = None,
    flags: Mapping[str, str | None] = {},
    environ: Mapping[str, str] = os.environ,
    *,
    warn: Callable[[str], object] = warnings.warn,
) -> Settings:
    """Read the settings from the file, the environment and the flags.

    `flags` maps a dotted key to the text of its flag, or to None where the flag was not given. `warn` is told
    of each `GPUTOP_*` variable that is not a setting.
    """
    chosen = path or environ.get(PREFIX + "CONFIG")
    file = Path(chosen) if chosen else default_path(environ)
    root = _read_file(file) if chosen or os.path.isfile(file) else _Given({}, "")
    for keys, given in _variables(environ, warn):
        root = _overlay(root, keys, given)
    for key, text in flags.items():
        if text is not None:
            root = _overlay(
                root, key.split("."), _Given(text, "--" + key.rpartition(".")[2].replace("_", "-"))
            )
    settings: Settings = _convert(Settings, root, "")
    return settings


def _read_file(path: Path) -> _Given:
    data = read_bytes(path, f"The settings file {path}", MAX_FILE_BYTES)
    node = compose_document(decode_text(data, str(path)), str(path))
    root = _Given(None, "") if node is None else _from_yaml(node, str(path))
    if root.value is not None and not isinstance(root.value, dict):
        raise InputError(f"{root.place}: the settings must be keys with values, such as `interval: 2s`.")
    return _Given(root.value or {}, root.place)


def _from_yaml(node: yaml.Node, file: str) -> _Given:
    place = f"{file}:{node.start_mark.line + 1}"
    if isinstance(node, yaml.SequenceNode):
        return _Given([_from_yaml(item, file) for item in node.value], place)
    if not isinstance(node, yaml.MappingNode):
        return _Given(None if node.tag.endswith(":null") else node.value, place)
    merged: dict[str, _Given] = {}
    entries: dict[str, _Given] = {}
    for key, value in node.value:
        at, given = f"{file}:{key.start_mark.line + 1}", _from_yaml(value, file)
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{at}: a key must be a word.")
        if key.tag.endswith(":merge") and isinstance(given.value, dict):
            merged |= given.value
        elif key.value in entries:
            raise InputError(
                f"{at}: {excerpt(key.value)} is also set at {entries[key.value].key_place}. Keep one."
            )
        else:
            entries[key.value] = given._replace(key_place=at)
    return _Given(merged | entries, place)


@cache
def _fields(struct: type) -> dict[str, Any]:
    return typing.get_type_hints(struct, include_extras=True)


def _is_section(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def leaf_keys(struct: type = Settings, under: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    for name, kind in _fields(struct).items():
        if _is_section(kind):
            yield from leaf_keys(kind, (*under, name))
        else:
            yield (*under, name)


def _variables(
    environ: Mapping[str, str], warn: Callable[[str], object]
) -> Iterator[tuple[tuple[str, ...], _Given]]:
    """`targets.oom.max` is GPUTOP_TARGETS_OOM_MAX. The exporter's may leave out their section."""
    known = {PREFIX + "_".join(keys).upper(): keys for keys in leaf_keys()}
    known |= {PREFIX + keys[1].upper(): keys for keys in leaf_keys() if keys[0] == "exporter"}
    for name, text in sorted(environ.items()):
        if not name.startswith(PREFIX) or name == PREFIX + "CONFIG" or _SERVICE_LINK.search(name) or not text:
            continue
        if name in known:
            yield known[name], _Given(text, name)
            continue
        # An image or a CI job may set a variable such as GPUTOP_VERSION for its own use.
        nearest = closest(
            name.removeprefix(PREFIX), (each.removeprefix(PREFIX) for each in known), cutoff=0.7
        )
        hint = f" Did you mean '{PREFIX}{nearest}'?" if nearest else ""
        warn(f"Unknown setting {printable(name)[:100]} is ignored.{hint}")


def _overlay(base: _Given | None, keys: typing.Sequence[str], given: _Given) -> _Given:
    if not keys:
        return given
    if base is not None and not isinstance(base.value, dict | None):
        return base  # It is wrong as it stands, and will be reported with its place.
    entries = dict(base.value) if base is not None and isinstance(base.value, dict) else {}
    entries[keys[0]] = _overlay(entries.get(keys[0]), keys[1:], given)
    return (base or given)._replace(value=entries)


def _refuse(given: _Given, path: str, complaint: str) -> InputError:
    return InputError(f"{given.place}: {printable(path)[:200]}: {complaint}")


def _convert(kind: Any, given: _Given, path: str) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if given.value is None else _convert(arguments[0], given, path)
    if _is_section(kind):
        return _section(kind, given, path)
    if origin is dict:
        return {
            _convert(arguments[0], _Given(key, entry.key_place), path): _convert(
                arguments[1], entry, f"{path}.{key}"
            )
            for key, entry in _entries(given, path).items()
        }
    if origin is tuple:
        items = given.value
        if isinstance(items, str):
            items = [_Given(part.strip(), given.place) for part in items.split(",")]
        if not isinstance(items, list):
            raise _refuse(given, path, "must be a list.")
        return tuple(_convert(arguments[0], item, path) for item in items)
    if not isinstance(given.value, str):
        raise _refuse(given, path, "needs a value." if given.value is None else "must be one value.")
    try:
        return _scalar(kind, given.value.strip())
    except InputError as error:
        raise _refuse(given, path, str(error)) from None


def _entries(given: _Given, path: str) -> dict[str, _Given]:
    """A variable gives a map as `a=1,b=2`."""
    if isinstance(given.value, str) and all("=" in part for part in given.value.split(",")):
        pairs = (part.partition("=") for part in given.value.split(","))
        return {key.strip(): _Given(value, given.place, given.place) for key, _, value in pairs}
    if not isinstance(given.value, dict | None):
        raise _refuse(given, path, "must be keys with values.")
    return given.value or {}


def _section(kind: type, given: _Given, path: str) -> object:
    fields, values = _fields(kind), {}
    if isinstance(given.value, str) and "url" in fields:
        return kind(url=given.value)
    if not isinstance(given.value, dict | None):
        raise _refuse(given, path, f"must have keys under it: {', '.join(fields)}.")
    for key, entry in (given.value or {}).items():
        dotted = f"{path}.{key}".lstrip(".")
        if key not in fields:
            elsewhere = [".".join(keys) for keys in leaf_keys() if key in (keys[-1], ".".join(keys[-2:]))]
            near = f" Did you mean '{elsewhere[0]}'?" if len(elsewhere) == 1 else suggestion(key, fields)
            raise InputError(
                f"{entry.key_place}: {excerpt(dotted)} is no "
                f"setting.{near or ' Known here: ' + ', '.join(fields) + '.'}"
            )
        if entry.value is not None:
            values[key] = _convert(fields[key], entry, dotted)
    section = kind(**values)
    least, most = values.get("min"), getattr(section, "max", None)
    if least is not None and most is not None and least > most:
        raise _refuse(given, path, f"min ({least}) is above max ({most}).")
    return section


def _scalar(kind: Any, text: str) -> object:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return {"ratio": _ratio, "duration": _duration, "size": parse_memory}[arguments[1]](text)
    if origin is Literal:
        if text not in arguments:
            raise InputError(
                f"{excerpt(text)} is none of {', '.join(arguments)}.{suggestion(text, arguments)}"
            )
    elif kind is bool:
        if text.lower() not in _TRUTH:
            raise InputError(f"{excerpt(text)} is neither true nor false.")
        return _TRUTH[text.lower()]
    elif kind is int:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InputError(f"{excerpt(text)} is not a whole number from 0 up.")
        return int(text)
    return _number(text) if kind is float else text


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{excerpt(text)} is not a number from 0 up.")
    return number


def _ratio(text: str) -> float:
    ratio = _number(text[:-1]) / 100 if text.endswith("%") else _number(text)
    if ratio > 1:
        raise InputError(f"{excerpt(text)} is above 1. Write a share like 0.8 or 80%.")
    return ratio


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if not 0.001 <= seconds <= 366 * 86400:
        raise InputError(f"{excerpt(text)} is not between 1ms and a year.")
    return seconds
