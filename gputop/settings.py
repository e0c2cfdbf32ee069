"""Load the settings from a YAML file, `GPUTOP_*` variables and flags. Each overrides the one before."""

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

_BOOLEANS = {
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


class _RawValue(NamedTuple):
    """A setting's value as the user wrote it, with its location for error messages.

    A location is `file:line`, the name of a variable or a flag.
    """

    value: "str | list[_RawValue] | dict[str, _RawValue] | None"
    location: str
    key_location: str = ""


def default_path(environ: Mapping[str, str]) -> Path:
    """The settings file that is read when neither `--config` nor GPUTOP_CONFIG names one."""
    return Path(environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "gputop" / "config.yaml"


def load_settings(
    path: str | None = None,
    flags: Mapping[str, str | None] = {},
    environ: Mapping[str, str] = os.environ,
    *,
    warn: Callable[[str], object] = warnings.warn,
) -> Settings:
    """Read the settings from the file, the environment and the flags.

    `flags` maps a dotted key to the text of its flag, or to None where the flag was not given. `warn` is
    called for each `GPUTOP_*` variable that is not a setting.
    """
    named_path = path or environ.get(PREFIX + "CONFIG")
    file = Path(named_path) if named_path else default_path(environ)
    root = _read_file(file) if named_path or os.path.isfile(file) else _RawValue({}, "")
    for keys, raw in _read_variables(environ, warn):
        root = _overlay(root, keys, raw)
    for key, text in flags.items():
        if text is not None:
            flag = "--" + key.rpartition(".")[2].replace("_", "-")
            root = _overlay(root, key.split("."), _RawValue(text, flag))
    settings: Settings = _convert(Settings, root, "")
    return settings


def settings_from(values: object, location: str) -> Settings:
    """Read settings that are already parsed, such as a chart's values. `location` names them in errors."""
    settings: Settings = _convert(Settings, _from_builtins(values, location), "")
    return settings


def _from_builtins(value: object, location: str) -> _RawValue:
    if isinstance(value, dict):
        value = {key: _from_builtins(item, location) for key, item in value.items()}
    elif isinstance(value, list):
        value = [_from_builtins(item, location) for item in value]
    elif value is not None:
        value = str(value).lower() if isinstance(value, bool) else str(value)
    return _RawValue(value, location, location)


def _read_file(path: Path) -> _RawValue:
    data = read_bytes(path, f"The settings file {path}", MAX_FILE_BYTES)
    node = compose_document(decode_text(data, str(path)), str(path))
    root = _RawValue(None, "") if node is None else _from_yaml(node, str(path))
    if root.value is not None and not isinstance(root.value, dict):
        raise InputError(f"{root.location}: the settings must be keys with values, such as `interval: 2s`.")
    return _RawValue(root.value or {}, root.location)


def _from_yaml(node: yaml.Node, file: str) -> _RawValue:
    location = f"{file}:{node.start_mark.line + 1}"
    if isinstance(node, yaml.SequenceNode):
        return _RawValue([_from_yaml(item, file) for item in node.value], location)
    if not isinstance(node, yaml.MappingNode):
        return _RawValue(None if node.tag.endswith(":null") else node.value, location)
    merged: dict[str, _RawValue] = {}
    entries: dict[str, _RawValue] = {}
    for key, value in node.value:
        key_location, raw = f"{file}:{key.start_mark.line + 1}", _from_yaml(value, file)
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{key_location}: a key must be a string, not a list or a map.")
        if key.tag.endswith(":merge") and isinstance(raw.value, dict):
            merged |= raw.value
        elif key.value in entries:
            raise InputError(
                f"{key_location}: {excerpt(key.value)} is also set at "
                f"{entries[key.value].key_location}. Keep one."
            )
        else:
            entries[key.value] = raw._replace(key_location=key_location)
    return _RawValue(merged | entries, location)


@cache
def _fields(struct: type) -> dict[str, Any]:
    return typing.get_type_hints(struct, include_extras=True)


def _is_section(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def leaf_keys(struct: type = Settings, under: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the key path of every setting, such as `("targets", "oom", "max")`."""
    for name, kind in _fields(struct).items():
        if _is_section(kind):
            yield from leaf_keys(kind, (*under, name))
        else:
            yield (*under, name)


def _read_variables(
    environ: Mapping[str, str], warn: Callable[[str], object]
) -> Iterator[tuple[tuple[str, ...], _RawValue]]:
    """Yield the key path and value of each setting in the environment, and warn of unknown ones.

    `targets.oom.max` is GPUTOP_TARGETS_OOM_MAX. The `exporter` settings may leave out their section's name.
    """
    known = {PREFIX + "_".join(keys).upper(): keys for keys in leaf_keys()}
    known |= {PREFIX + keys[1].upper(): keys for keys in leaf_keys() if keys[0] == "exporter"}
    for name, text in sorted(environ.items()):
        if not name.startswith(PREFIX) or name == PREFIX + "CONFIG" or _SERVICE_LINK.search(name) or not text:
            continue
        if name in known:
            yield known[name], _RawValue(text, name)
            continue
        # An image or a CI job may set a variable such as GPUTOP_VERSION for its own use.
        nearest = closest(
            name.removeprefix(PREFIX), (variable.removeprefix(PREFIX) for variable in known), cutoff=0.7
        )
        hint = f" Did you mean '{PREFIX}{nearest}'?" if nearest else ""
        warn(f"Unknown setting {printable(name)[:100]} is ignored.{hint}")


def _overlay(base: _RawValue | None, keys: typing.Sequence[str], raw: _RawValue) -> _RawValue:
    """Return `base` with the value at the key path replaced."""
    if not keys:
        return raw
    if base is not None and not isinstance(base.value, dict | None):
        return base  # It is invalid, and `_convert` will report it with its location.
    entries = dict(base.value) if base is not None and isinstance(base.value, dict) else {}
    entries[keys[0]] = _overlay(entries.get(keys[0]), keys[1:], raw)
    return (base or raw)._replace(value=entries)


def _setting_error(raw: _RawValue, path: str, problem: str) -> InputError:
    return InputError(f"{raw.location}: {printable(path)[:200]}: {problem}")


def _convert(kind: Any, raw: _RawValue, path: str) -> Any:
    """Convert a raw value to the type `kind`. `path` is its dotted key, for error messages."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if raw.value is None else _convert(arguments[0], raw, path)
    if _is_section(kind):
        return _convert_section(kind, raw, path)
    if origin is dict:
        converted = {}
        for key, entry in _map_entries(raw, path).items():
            typed_key = _convert(arguments[0], _RawValue(key, entry.key_location), path)
            converted[typed_key] = _convert(arguments[1], entry, f"{path}.{key}")
        return converted
    if origin is tuple:
        items = raw.value
        if isinstance(items, str):
            items = [_RawValue(part.strip(), raw.location) for part in items.split(",")]
        if not isinstance(items, list):
            raise _setting_error(raw, path, "must be a list.")
        return tuple(_convert(arguments[0], item, path) for item in items)
    if not isinstance(raw.value, str):
        raise _setting_error(
            raw,
            path,
            "needs a value." if raw.value is None else "must be a single value, not a list or a map.",
        )
    try:
        return _parse_scalar(kind, raw.value.strip())
    except InputError as error:
        raise _setting_error(raw, path, str(error)) from None


def _map_entries(raw: _RawValue, path: str) -> dict[str, _RawValue]:
    """Return the entries of a map setting. A variable writes them as `a=1,b=2`."""
    if isinstance(raw.value, str) and all("=" in part for part in raw.value.split(",")):
        pairs = (part.partition("=") for part in raw.value.split(","))
        return {key.strip(): _RawValue(value, raw.location, raw.location) for key, _, value in pairs}
    if not isinstance(raw.value, dict | None):
        raise _setting_error(raw, path, "must be keys with values.")
    return raw.value or {}


def _convert_section(kind: type, raw: _RawValue, path: str) -> object:
    """Build one settings section, and reject unknown keys. A section with a `url` may be just that URL."""
    fields, values = _fields(kind), {}
    if isinstance(raw.value, str) and "url" in fields:
        return kind(url=raw.value)
    if not isinstance(raw.value, dict | None):
        raise _setting_error(raw, path, f"must have keys under it: {', '.join(fields)}.")
    for key, entry in (raw.value or {}).items():
        dotted = f"{path}.{key}".lstrip(".")
        if key not in fields:
            elsewhere = [".".join(keys) for keys in leaf_keys() if key in (keys[-1], ".".join(keys[-2:]))]
            hint = f" Did you mean '{elsewhere[0]}'?" if len(elsewhere) == 1 else suggestion(key, fields)
            hint = hint or f" Valid keys here: {', '.join(fields)}."
            raise InputError(f"{entry.key_location}: Unknown setting {excerpt(dotted)}.{hint}")
        if entry.value is not None:
            values[key] = _convert(fields[key], entry, dotted)
    section = kind(**values)
    minimum, maximum = values.get("min"), getattr(section, "max", None)
    if minimum is not None and maximum is not None and minimum > maximum:
        raise _setting_error(raw, path, f"min ({minimum}) is above max ({maximum}).")
    return section


def _parse_scalar(kind: Any, text: str) -> object:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin is Annotated:
        return {"ratio": _parse_ratio, "duration": _parse_duration_setting, "size": parse_memory}[
            arguments[1]
        ](text)
    if origin is Literal:
        if text not in arguments:
            raise InputError(
                f"{excerpt(text)} is not one of {', '.join(arguments)}.{suggestion(text, arguments)}"
            )
    elif kind is bool:
        if text.lower() not in _BOOLEANS:
            raise InputError(f"{excerpt(text)} is neither true nor false.")
        return _BOOLEANS[text.lower()]
    elif kind is int:
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise InputError(f"{excerpt(text)} is not a whole number of 0 or more.")
        return int(text)
    return _parse_number(text) if kind is float else text


def _parse_number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise InputError(f"{excerpt(text)} is not a number of 0 or more.")
    return number


def _parse_ratio(text: str) -> float:
    ratio = _parse_number(text[:-1]) / 100 if text.endswith("%") else _parse_number(text)
    if ratio > 1:
        raise InputError(f"{excerpt(text)} is above 1. Write a ratio like 0.8 or 80%.")
    return ratio


def _parse_duration_setting(text: str) -> float:
    seconds = parse_duration(text)
    if not 0.001 <= seconds <= 366 * 86400:
        raise InputError(f"{excerpt(text)} is not between 1ms and a year.")
    return seconds
