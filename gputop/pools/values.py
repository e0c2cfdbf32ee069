"""Reads single values of a pool, by the same rules for a pool file and for an inventory.

Each function raises `InputError` with the cause. The caller adds the place.
"""

import re
from collections.abc import Mapping

from gputop.deviceplugin.install import CONFIG_LABEL
from gputop.model.k8s.controller_taints import taint_owner
from gputop.model.k8s.scheduling import Taint
from gputop.model.k8s.selector import is_label_key, is_label_value, parse_selector
from gputop.model.ranges import MAX_COUNT
from gputop.pools.labels_and_taints import taint_id
from gputop.util.errors import InputError
from gputop.util.text import excerpt, suggestion
from gputop.util.units import parse_quantity

TAINT_KEYS = ("key", "value", "effect")

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "y", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "n", "0"), False
)
_SET_BY_SHARING = (CONFIG_LABEL, "nvidia.com/gpu.replicas", "nvidia.com/gpu.sharing-strategy")
_DISCOVERED = ("nvidia.com/gpu.product", "nvidia.com/gpu.count", "nvidia.com/gpu.memory", "nvidia.com/cuda.")
_RESTART_THE_DRIVER = (
    "nvidia.com/mig.config",
    "nvidia.com/vgpu.config",
    "nvidia.com/gpu.deploy.",
    "nvidia.com/gpu.workload.config",
    "nvidia.com/gpu-driver-upgrade-state",
)
_WORD = "up to 63 ASCII letters, digits, '-', '_' and '.', with a letter or a digit at both ends"


def read_boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.lower())) is None:
        raise InputError(f"{excerpt(text)} is not true or false.")
    return value


def read_count(text: str) -> int:
    if not (found := re.fullmatch(r"([0-9]{1,6})(\.0+)?", text)) or int(found[1]) > MAX_COUNT:
        raise InputError(f"{excerpt(text)} is not a whole number from 0 to {MAX_COUNT:,}.")
    return int(found[1])


def read_version(text: str) -> str:
    if not re.fullmatch(r"v?[0-9]{1,9}(\.[0-9]{1,9}){0,3}(-[-\w.]{1,40})?", text, re.ASCII):
        raise InputError(f"{excerpt(text)} is not a version, such as 535 or v0.17.0.")
    return text


def read_quantity(text: str) -> str:
    parse_quantity(text)
    return text


def read_name(text: str) -> str:
    if not text or not is_label_value(text):
        raise InputError(f"{excerpt(text)} is not a name. Use {_WORD}.")
    return text


def read_selector(text: str) -> str:
    terms = parse_selector(text).match_expressions
    if not terms:
        raise InputError("it is empty, and would select every node. Write it like pool=vdi.")
    if moving := next((term.key for term in terms if term.key in _SET_BY_SHARING), None):
        raise InputError(
            f"{moving} changes with the sharing, so nodes would leave the pool. Use another label."
        )
    return text.strip()


def check_label(key: str, value: str | None) -> None:
    _check_key_and_value(key, value or "")
    if key in _SET_BY_SHARING:
        raise InputError(f"{key} follows from the sharing. Set that instead.")
    if key.startswith(_DISCOVERED):
        raise InputError(f"GPU Feature Discovery sets {key}, and would undo a change. Remove it.")
    if key.startswith(_RESTART_THE_DRIVER):
        raise InputError(f"{key} makes the GPU Operator reconfigure the node under its pods. Set it by hand.")


def read_taint(entry: str | Mapping[str, str]) -> tuple[str, str | None]:
    """Return a taint's id and value, from its fields or from kubectl's form, where a final `-` removes it."""
    is_removed = isinstance(entry, str) and entry.endswith("-")
    if isinstance(entry, str):
        pair, has_effect, effect = entry.removesuffix("-").rpartition(":")
        if not has_effect:
            example = "nvidia.com/gpu:NoSchedule-" if is_removed else "nvidia.com/gpu=true:NoSchedule"
            raise InputError(f"{excerpt(entry)} has no effect. Write it like {example}.")
        key, _, value = pair.partition("=")
        taint = Taint(key, value, effect)
    elif unknown := next((key for key in entry if key not in TAINT_KEYS), None):
        raise InputError(f"a taint has a key, a value and an effect, but no {excerpt(unknown)}.")
    else:
        taint = Taint(entry.get("key", ""), entry.get("value", ""), entry.get("effect", ""))
    _check_key_and_value(taint.key, taint.value)
    if taint.effect not in _EFFECTS:
        hint = suggestion(taint.effect, _EFFECTS)
        raise InputError(f"the effect {excerpt(taint.effect)} is none of {', '.join(_EFFECTS)}.{hint}")
    if owner := taint_owner(taint):
        raise InputError(f"{owner.controller} sets and removes the taint {taint.key}. Leave it out.")
    return taint_id(taint), None if is_removed else taint.value


def _check_key_and_value(key: str, value: str) -> None:
    if not is_label_key(key):
        raise InputError(f"the key {excerpt(key)} is not valid. Use {_WORD}, after an optional `domain/`.")
    if not is_label_value(value):
        raise InputError(f"the value {excerpt(value)} of {key} is not valid. Use {_WORD}.")
