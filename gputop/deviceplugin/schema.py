"""The schema of the device plugin's config (api/config/v1). A value that breaks it makes the plugin exit."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import yaml

from gputop.deviceplugin.yaml_nodes import value_of

PREFIX = "nvidia.com/"
_UUID = r"[0-9a-fA-F]{8}(-?[0-9a-fA-F]{4}){3}-?[0-9a-fA-F]{12}"
_DEVICE = re.compile(rf"\d+(:\d+)?|(GPU|MIG)-{_UUID}|MIG-GPU-{_UUID}/\d+/\d+", re.ASCII)
_DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_DURATION = re.compile(r"infinite|[-+]?(0|((\d+(\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h))+)", re.ASCII)
_STRATEGIES = ("envvar", "volume-mounts", "cdi-annotations", "cdi-cri")


class Leaf(NamedTuple):
    """A schema rule for a single value."""

    wanted: str
    """A description of the valid values, for error messages."""
    accepts: Callable[[object], bool]
    nullable: bool = True


class Items(NamedTuple):
    """A schema rule for a list whose items all follow the rule `each`."""

    each: "Rule"
    nullable: bool = True


class Keys(NamedTuple):
    """A schema rule for a mapping, with a rule for each known key."""

    fields: Mapping[str, "Rule"]
    required: tuple[str, ...] = ()
    """The plugin decodes a mapping with required keys by hand, which makes its keys case-sensitive."""
    nullable: bool = True


Rule = Leaf | Items | Keys


def full_name(name: str) -> str:
    """Return the resource name with its `nvidia.com/` prefix."""
    return name if name.startswith(PREFIX) else PREFIX + name


def _is_name(value: object) -> bool:
    name = full_name(value) if isinstance(value, str) else ""
    return len(name) <= 63 and bool(_DNS_NAME.fullmatch(name.removeprefix(PREFIX)))


def _values(value: object) -> list[object] | None:
    return [value_of(item) for item in value.value] if isinstance(value, yaml.SequenceNode) else None


def _is_devices(value: object) -> bool:
    if (items := _values(value)) is not None:
        return all(item is None or _DEVICE.fullmatch(str(item)) for item in items)
    return value == "all" or (type(value) is int and value > 0)


def _is_strategy(value: object) -> bool:
    items = _values(value)
    if items is None:
        return value in _STRATEGIES
    return all(item in _STRATEGIES for item in items)


def _one_of(*choices: str) -> Leaf:
    return Leaf("one of " + ", ".join(choices), lambda value: value in choices)


_BOOLEAN = Leaf("true or false, without quotes", lambda value: isinstance(value, bool))
_TEXT = Leaf("text", lambda value: not isinstance(value, yaml.Node))
_NAME = Leaf("a resource name in lower case, such as nvidia.com/gpu", _is_name, nullable=False)
_REPLICAS = Leaf(
    "a whole number of at least 2, without quotes", lambda value: type(value) is int and value >= 2, False
)
_DEVICES = Leaf("all, a count, or a list of indices or UUIDs", _is_devices, nullable=False)
_ENTRY = Keys(
    {"name": _NAME, "replicas": _REPLICAS, "rename": _NAME, "devices": _DEVICES}, ("name", "replicas"), False
)
_METHOD = Keys(
    {"renameByDefault": _BOOLEAN, "failRequestsGreaterThanOne": _BOOLEAN, "resources": Items(_ENTRY, False)},
    ("resources",),
)
_PATTERNS = Items(Keys({"pattern": _TEXT, "name": _NAME}, ("pattern", "name"), nullable=False))
_PLUGIN = {
    "passDeviceSpecs": _BOOLEAN,
    "deviceListStrategy": Leaf("one or more of " + ", ".join(_STRATEGIES), _is_strategy),
    "deviceIDStrategy": _one_of("uuid", "index"),
    "sharedDevicesAllocationPolicy": _one_of("distributed", "packed"),
    **dict.fromkeys(("cdiAnnotationPrefix", "nvidiaCTKPath", "containerDriverRoot"), _TEXT),
}
_DISCOVERY = {
    **dict.fromkeys(("oneshot", "noTimestamp"), _BOOLEAN),
    **dict.fromkeys(("outputFile", "machineTypeFile"), _TEXT),
    "sleepInterval": Leaf(
        "a duration, such as 60s",
        lambda value: type(value) in (int, float) or bool(_DURATION.fullmatch(str(value))),
    ),
}
_FLAGS: dict[str, Rule] = {
    "migStrategy": _one_of("none", "single", "mixed"),
    "deviceDiscoveryStrategy": _one_of("auto", "nvml", "tegra"),
    **dict.fromkeys(
        ("failOnInitError", "gdrcopyEnabled", "gdsEnabled", "mofedEnabled", "useNodeFeatureAPI"), _BOOLEAN
    ),
    **dict.fromkeys(("mpsRoot", "nvidiaDriverRoot", "nvidiaDevRoot"), _TEXT),
    "plugin": Keys(_PLUGIN),
    "gfd": Keys(_DISCOVERY),
}
_CHANNELS = Leaf("[0] or an empty list", lambda value: _values(value) in ([], [0]))

CONFIG = Keys(
    {
        "version": Leaf("v1", lambda value: value in ("v1", "")),
        "flags": Keys(_FLAGS),
        "resources": Keys({"gpus": _PATTERNS, "mig": _PATTERNS}),
        "sharing": Keys({"timeSlicing": _METHOD._replace(nullable=False), "mps": _METHOD}),
        "imex": Keys({"channelIDs": _CHANNELS, "required": _BOOLEAN}),
    }
)


def parents_of(name: str, rule: Rule = CONFIG, path: str = "") -> Iterator[str]:
    """Yield the path of each mapping in which a key of this name is valid."""
    if isinstance(rule, Items):
        yield from parents_of(name, rule.each, path)
    elif isinstance(rule, Keys):
        for key, child_rule in rule.fields.items():
            if key.lower() == name.lower():
                yield path or "the top level"
            yield from parents_of(name, child_rule, f"{path}.{key}".lstrip("."))
