"""An action's options as text: read from a flag or a field on screen, and written as a command."""

import re
from collections.abc import Callable, Iterable

import msgspec

from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.selector import parse_selector
from gputop.util.errors import InputError
from gputop.util.text import excerpt
from gputop.util.units import parse_duration

MAX_REASON_CHARS = 500


def _whole(least: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,9}", text.strip()) or int(text) < least:
            raise InputError(
                f"{excerpt(text)} is not a whole number{f' from {least} up' if least >= 0 else ''}."
            )
        return int(text)

    return read


def _ratio(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9}) ?(%?)", text.strip())
    ratio = float(found[1]) / (100 if found[2] else 1) if found else 0
    if not 0 < ratio <= 1:
        raise InputError(f"{excerpt(text)} is not a share above 0 and up to 1. Write it like 0.8 or 80%.")
    return ratio


def _selector(text: str) -> str:
    parse_selector(text)
    return text.strip()


def _reason(text: str) -> str:
    if len(text) > MAX_REASON_CHARS:
        raise InputError(f"It is longer than {MAX_REASON_CHARS} characters.")
    return text


OPTION_PARSERS: dict[str, Callable[[str], object]] = {
    "timeout": parse_duration,
    "idle_for": parse_duration,
    "grace_period": _whole(-(10**9)),
    "skip_wait_for_delete_timeout": _whole(-(10**9)),
    "chunk_size": _whole(0),
    "max_moves": _whole(1),
    "max_pressure": _ratio,
    "selector": _selector,
    "pod_selector": _selector,
    "sources": lambda text: ",".join(text.replace(",", " ").split()),
    "reason": _reason,
}
"""For each option that takes a value. They raise InputError."""


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def flag_text(field: str, value: object) -> str:
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return f"{text}s" if OPTION_PARSERS.get(field) is parse_duration else text


def command_line(words: Iterable[str], options: msgspec.Struct, ref: ClusterRef) -> str:
    """Spell out the options that differ from their defaults."""
    parts = list(words)
    for field in msgspec.structs.fields(options):
        value = getattr(options, field.name)
        if value != field.default:
            flag = flag_name(field.name)
            parts.append(flag if value is True else f"{flag}={flag_text(field.name, value)}")
    return ref.join("gputop", *parts)
