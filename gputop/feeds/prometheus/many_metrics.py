"""Read many metrics at once, each by its exact name.

Google's managed service refuses a regex on `__name__`, so the selectors are joined with `or`. That operator
ignores names: it drops a series of its right side if the left has one with the same labels. So each
selector's series get a label that tells them apart, which is taken off again here.
"""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from urllib.parse import quote_plus

from gputop.feeds.prometheus.client import Prometheus
from gputop.feeds.prometheus.exact_range import query_at_times
from gputop.feeds.prometheus.query_groups import gather_queries
from gputop.util.errors import GputopError
from gputop.util.exposition import Sample

MAX_QUERY_BYTES = 7000
"""The limit on a query once it is URL-encoded. A gateway may allow as little as 8 KiB for the whole URL."""
_TAG = "gputop_nr"


async def query_metrics(
    prometheus: Prometheus, names: Sequence[str], *matchers: str, at: float | None, keep: str = ""
) -> list[Sample]:
    """Return the samples of all these metrics, in as few queries as the limit on their size allows.

    `at` is from `Prometheus.now`. With it, the queries see the same scrape. `keep` is PromQL that filters the
    series, such as `unless on (uuid) up`.
    """
    selectors = {name: prometheus.select(name, *matchers) for name in names}
    return await query_expressions(prometheus, selectors, at=at, keep=keep)


async def query_by_name_regex(
    prometheus: Prometheus, names: Sequence[str], *matchers: str, at: float | None
) -> list[Sample]:
    """Like `query_metrics`, with a third less work for a server that `accepts_name_regex`."""
    return await prometheus.query(prometheus.select("", f'__name__=~"{"|".join(names)}"', *matchers), at)


async def accepts_name_regex(prometheus: Prometheus) -> bool:
    try:
        await query_by_name_regex(prometheus, ["gputop_none_a", "gputop_none_b"], at=None)
    except GputopError:
        return False
    return True


async def query_expressions(
    prometheus: Prometheus, expressions: Mapping[str, str], *, at: float | None, keep: str = ""
) -> list[Sample]:
    """Like `query_metrics`, for any expressions. Each sample is named by the key of its expression."""
    terms = (tagged(promql, number) for number, promql in enumerate(expressions.values()))
    room = MAX_QUERY_BYTES - len(quote_plus(f"() {keep}"))
    queries = (f"({union}) {keep}" if keep else union for union in _unions(terms, room))
    answers = await gather_queries(*(prometheus.query(promql, at) for promql in queries))
    by_tag = {str(number): name for number, name in enumerate(expressions)}
    found = []
    for sample in chain.from_iterable(answers):
        labels = dict(sample.labels)
        if name := by_tag.get(labels.pop(_TAG, "")):
            found.append(Sample(name, labels, sample.value))
    return found


async def query_expression_ranges(
    prometheus: Prometheus, expressions: Mapping[str, str], times: range, slots: asyncio.Semaphore
) -> dict[int, list[Sample]]:
    """Like `query_expressions`, at each of `times`, which must be multiples of their step."""
    terms = (tagged(promql, number) for number, promql in enumerate(expressions.values()))
    answers = await gather_queries(
        *(
            query_at_times(prometheus, union, times, len(times), slots)
            for union in _unions(terms, MAX_QUERY_BYTES)
        )
    )
    by_tag = {str(number): name for number, name in enumerate(expressions)}
    found: dict[int, list[Sample]] = {at: [] for at in times}
    for labels, points in chain.from_iterable(answers):
        labels.pop("__name__", None)
        if name := by_tag.get(labels.pop(_TAG, "")):
            for at, value in points:
                found[round(at)].append(Sample(name, labels, value))
    return found


def tagged(promql: str, number: int) -> str:
    """Return the expression with a label that keeps `or` from taking its series for another number's."""
    return f'label_replace({promql},"{_TAG}","{number}","","")'


def _unions(terms: Iterable[str], room: int) -> Iterator[str]:
    """Join the terms with `or`, into expressions of at most `room` bytes when URL-encoded."""
    union: list[str] = []
    used = 0
    for term in terms:
        size = len(quote_plus(f"({term} or )"))
        if union and used + size > room:
            yield _join(union)
            union, used = [], 0
        union.append(term)
        used += size
    if union:
        yield _join(union)


def _join(terms: Sequence[str]) -> str:
    """Join the terms as a balanced tree, since the server handles a series at each `or` above it."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return f"({_join(terms[:half])} or {_join(terms[half:])})"
