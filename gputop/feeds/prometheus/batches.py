"""Split scrape targets into batches, because a large fleet is too much for one query."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gputop.feeds.prometheus.client import quoted

NODES_PER_QUERY = 10


class ScrapeTarget(NamedTuple):
    """An exporter that Prometheus scrapes, with its node and cluster."""

    node: str
    key: str
    """The value of the label that selects its series."""
    cluster: str = ""


def any_of(label: str, values: Iterable[str]) -> str:
    """Return a PromQL matcher for a label that equals any of the values."""
    pattern = "|".join(re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", value) for value in dict.fromkeys(values))
    return f"{label}=~{quoted(pattern)}"


def batches(targets: Iterable[ScrapeTarget]) -> Iterator[Sequence[ScrapeTarget]]:
    """Yield the scrape targets in batches. A key appears once, however many clusters or replicas have it."""
    distinct = list({target.key: target for target in sorted(targets)}.values())
    for start in range(0, len(distinct), NODES_PER_QUERY):
        yield distinct[start : start + NODES_PER_QUERY]
