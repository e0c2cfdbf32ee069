"""Split scrape targets into batches, because a large fleet is too much for one query."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple
from urllib.parse import quote_plus

from gputop.feeds.prometheus.client import quoted

NODES_PER_QUERY = 25
MANY_TARGETS = 200
"""Above this, a round takes long enough to be worth a preview and a try at cheaper queries."""
MAX_MATCHER_BYTES = 600
"""The limit on a batch's matcher once it is URL-encoded. A query may hold it nine times."""
_MIN_SAVED_CHARS = 64


class ScrapeTarget(NamedTuple):
    """An exporter that Prometheus scrapes, with its node and cluster."""

    node: str
    key: str
    """The value of the label that selects its series."""
    cluster: str = ""


def any_of(label: str, values: Iterable[str]) -> str:
    """Return a PromQL matcher for a label that equals any of the values.

    A long start and end that all values share, as a cloud's node names do, are written once, because a query
    repeats the matcher for each metric. Otherwise it is a plain list, which old servers look up faster.
    """
    distinct = list(dict.fromkeys(values))
    start = _common_start(distinct)
    end = _common_start([value[len(start) :][::-1] for value in distinct])[::-1]
    if len(_escaped(start + end)) * (len(distinct) - 1) < _MIN_SAVED_CHARS:
        return f"{label}=~{quoted('|'.join(map(_escaped, distinct)))}"
    middles = "|".join(_escaped(value[len(start) : len(value) - len(end)]) for value in distinct)
    return f"{label}=~{quoted(f'{_escaped(start)}({middles}){_escaped(end)}')}"


def _common_start(texts: Sequence[str]) -> str:
    columns = takewhile(lambda chars: len(set(chars)) == 1, zip(*texts, strict=False))
    return "".join(chars[0] for chars in columns)


def _escaped(text: str) -> str:
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


def batches(
    targets: Iterable[ScrapeTarget], most_nodes: int | None = None
) -> Iterator[Sequence[ScrapeTarget]]:
    """Yield the scrape targets in batches. A key appears once, however many clusters or replicas have it.

    A node's targets share a batch, so that a replaced exporter's series are seen beside the newer ones.
    """
    distinct = {target.key: target for target in sorted(targets)}.values()
    nodes = [list(group) for _, group in groupby(distinct, lambda target: target.node or target.key)]
    while nodes:
        size = min(most_nodes or NODES_PER_QUERY, len(nodes))
        while size > 1 and not _fits(chain(*nodes[:size])):
            size = size * 4 // 5
        yield list(chain(*nodes[:size]))
        del nodes[:size]


def _fits(batch: Iterable[ScrapeTarget]) -> bool:
    return len(quote_plus(any_of("", (target.key for target in batch)))) <= MAX_MATCHER_BYTES
