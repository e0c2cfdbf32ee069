"""A large fleet is too much for one query, so nodes are asked for by name, a few at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gputop.feeds.prometheus.client import quoted

NODES_PER_QUERY = 10


class ScrapeTarget(NamedTuple):
    node: str
    key: str
    """The value of the label that selects its series."""
    cluster: str = ""


def any_of(label: str, values: Iterable[str]) -> str:
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in dict.fromkeys(values))
    return f"{label}=~{quoted(pattern)}"


def batches(targets: Iterable[ScrapeTarget]) -> Iterator[Sequence[ScrapeTarget]]:
    """A key is in one batch alone, whichever clusters or replicas have it."""
    distinct = list({target.key: target for target in sorted(targets)}.values())
    for start in range(0, len(distinct), NODES_PER_QUERY):
        yield distinct[start : start + NODES_PER_QUERY]
