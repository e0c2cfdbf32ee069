"""The text form of an action's options: parsed from a flag or a TUI field, and written as a command."""

import re
from collections.abc import Callable, Iterable

import msgspec

from gputop.model.cluster_ref import ClusterRef
from gputop.model.k8s.kind_prefixes import node_name_in
from gputop.model.k8s.selector import parse_selector
from gputop.model.ranges import MAX_COUNT
from gputop.util.errors import InputError
from gputop.util.text import excerpt
from gputop.util.units import parse_duration

MAX_REASON_CHARS = 500


def _integer_parser(minimum: int, maximum: int = 10**9) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch(r"-?[0-9]{1,9}", text.strip()) or int(text) < minimum:
            bound = f" from {minimum} up" if minimum >= 0 else ""
            raise InputError(f"{excerpt(text)} is not a whole number{bound}.")
        if int(text) > maximum:
            raise InputError(f"{excerpt(text)} is more than {maximum:,}.")
        return int(text)

    return read


def _parse_ratio(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9}) ?(%?)", text.strip())
    ratio = float(found[1]) if found else 0
    if found and found[2]:
        ratio /= 100
    if not 0 < ratio <= 1:
        raise InputError(f"{excerpt(text)} is not a ratio above 0 and up to 1. Write it like 0.8 or 80%.")
    return ratio


def _parse_selector(text: str) -> str:
    parse_selector(text)
    return text.strip()


def _parse_reason(text: str) -> str:
    if len(text) > MAX_REASON_CHARS:
        raise InputError(f"It is longer than {MAX_REASON_CHARS} characters.")
    return text


def _parse_max_unavailable(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%", text.strip()):
        raise InputError(f"{excerpt(text)} is neither a number of nodes from 1 up nor a share such as 25%.")
    return text.strip()


OPTION_PARSERS: dict[str, Callable[[str], object]] = {
    "timeout": parse_duration,
    "idle_for": parse_duration,
    "grace_period": _integer_parser(-(10**9)),
    "skip_wait_for_delete_timeout": _integer_parser(-(10**9)),
    "chunk_size": _integer_parser(0),
    "max_moves": _integer_parser(1),
    "max_evictions": _integer_parser(0),
    "max_evictions_per_node": _integer_parser(0),
    "max_evictions_per_namespace": _integer_parser(0),
    "max_pressure": _parse_ratio,
    "selector": _parse_selector,
    "pod_selector": _parse_selector,
    "sources": lambda text: ",".join(map(node_name_in, text.replace(",", " ").split())),
    "reason": _parse_reason,
    "filename": str,
    "inventory": str,
    "pool": str.strip,
    "run": str,
    "replicas": _integer_parser(1, MAX_COUNT),
    "max_unavailable": _parse_max_unavailable,
    "node_timeout": parse_duration,
    "mount_delay": parse_duration,
    "wait": parse_duration,
}
"""The parser of each option that takes a value. Each raises InputError on bad input."""


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")


def flag_text(field: str, value: object) -> str:
    """Return an option's value as it is written on the command line."""
    text = f"{value:.12g}" if isinstance(value, float) else str(value)
    return f"{text}s" if OPTION_PARSERS.get(field) is parse_duration else text


def equivalent_command(
    words: Iterable[str], options: msgspec.Struct, ref: ClusterRef, *more_options: msgspec.Struct
) -> str:
    """Return the gputop command line for `words`, with a flag for each option that is not at its default."""
    parts = list(words)
    for struct in (options, *more_options):
        for field in msgspec.structs.fields(struct):
            value = getattr(struct, field.name)
            if value != field.default:
                flag = flag_name(field.name)
                parts.append(flag if value is True else f"{flag}={flag_text(field.name, value)}")
    return ref.join("gputop", *parts)
