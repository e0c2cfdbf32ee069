"""The report of a period: its rows, idle holders, targets, timeline and gaps."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

from gputop.advice.history import WEEK, prometheus_of
from gputop.advice.report.totals import (
    NO_POD,
    Price,
    ReportRow,
    UsageTotals,
    by_gpu,
    row_of,
    rows_of,
    sum_usage,
)
from gputop.feeds.monitor import Monitor
from gputop.feeds.prometheus.usage_history import ByStep, Period, UsageHistory, UsageHistoryReader, label_name
from gputop.model.base import Record
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.units import format_duration, percent
from gputop.util.windows import known_mean, known_sum

MAX_IDLE_HOLDERS = 10
MAX_GAPS = 10

METHODS = {
    "energy": "Energy is measured for each card, not for each pod. A pod is given the card's mean power "
    f"for each second that it kept the card busy; the rest stays with {NO_POD}.",
    "card_hours": (
        f"Card-hours are slice-hours ÷ the card's replicas; the time that no pod held is {NO_POD}'s."
    ),
    "gpu_hours_used": "A GPU-hour used is an hour of one card's whole time, as the driver samples it.",
    "peak_memory_bytes": "Peak VRAM is the most that one pod had on one card.",
}


class ReportQuery(Record, frozen=True, kw_only=True):
    seconds: float = WEEK
    until: float | None = None
    by: str = "namespace"
    namespace: str | None = None
    price: Price | None = None


class IdleHolder(Record, frozen=True, kw_only=True):
    pod: str
    slice_hours_idle: float
    slice_hours_held: float
    longest_quiet_seconds: float | None


class TargetAttainment(Record, frozen=True, kw_only=True):
    name: str
    met_ratio: float | None
    """Of the time in which it was judged."""
    judged_ratio: float
    """Of the period."""


class TimelineStep(Record, frozen=True, kw_only=True):
    start: str
    slices_held: float | None
    slices_active: float | None
    utilization_ratio: float | None


class Report(Record, frozen=True, kw_only=True):
    version: int = 1
    demo: bool
    start: str
    end: str
    seconds: int
    covered_ratio: float
    by: str
    price: Price | None
    rows: tuple[ReportRow, ...]
    rest: ReportRow
    total: ReportRow
    idle_holders: tuple[IdleHolder, ...]
    targets: tuple[TargetAttainment, ...]
    timeline: tuple[TimelineStep, ...]
    gaps: tuple[str, ...]
    methods: dict[str, str]


def stamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def moment(stamped: str) -> str:
    return stamped[:16].replace("T", " ")


async def ask_report(monitor: Monitor, question: ReportQuery) -> Report:
    prometheus = prometheus_of(monitor)
    if prometheus is None:
        lack = "the demo has none. Leave out --demo, and give" if monitor.demo else "this feed has none. Give"
        raise GputopError(
            f"A report needs history, and {lack} the Prometheus that scrapes gputop's exporters: "
            "--prometheus URL, or --prometheus NAMESPACE/SERVICE:PORT."
        )
    period = Period.ending(question.until or monitor.clock.time(), question.seconds)
    past = await UsageHistoryReader(prometheus, period).read()
    if not (past.probes_with_data or past.slice_seconds or past.card_busy_seconds):
        raise GputopError(
            f"{prometheus.where} has no gputop_ series from {moment(stamp(period.start))} to "
            f"{moment(stamp(period.end))} UTC. A report needs gputop's exporter, since dcgm-exporter counts "
            "nothing for each pod; `gputop doctor` checks that it is scraped."
        )
    return build_report(past, question, sorted(prometheus.warnings))


def build_report(past: UsageHistory, question: ReportQuery, warnings: list[str]) -> Report:
    period, accounts, price = past.period, sum_usage(past), question.price
    probes = period.seconds // period.probe
    partial = [f"Prometheus may have answered in part: {warning[:200]}" for warning in warnings]
    return Report(
        demo=past.demo,
        start=stamp(period.start),
        end=stamp(period.end),
        seconds=period.seconds,
        covered_ratio=round(len(past.probes_with_data) / probes, 4),
        by=question.by,
        price=price,
        rows=tuple(rows_of(accounts, past, question.by, question.namespace, price)),
        rest=row_of(NO_POD, [accounts.rest], price, None),
        total=row_of("total", [*accounts.pods.values(), accounts.rest], price, len(accounts.pods)),
        idle_holders=_idle_holders(accounts, past, question.namespace),
        targets=tuple(
            TargetAttainment(
                name=name, met_ratio=known_mean(verdicts), judged_ratio=round(len(verdicts) / probes, 4)
            )
            for name, verdicts in past.verdicts.items()
        ),
        timeline=tuple(_timeline(past)),
        gaps=(*_silences(past), *_blind_spots(past, accounts, question.by), *partial),
        methods=METHODS,
    )


def _idle_holders(accounts: UsageTotals, past: UsageHistory, namespace: str | None) -> tuple[IdleHolder, ...]:
    holders = [
        IdleHolder(
            pod="/".join(key),
            slice_hours_idle=round(figures["slice_hours_idle"], 6),
            slice_hours_held=round(figures["slice_hours_held"], 6),
            longest_quiet_seconds=past.longest_quiet_seconds.get(key),
        )
        for key, figures in accounts.pods.items()
        if figures.get("slice_hours_idle") and namespace in (None, key[0])
    ]
    return tuple(sorted(holders, key=lambda one: (-one.slice_hours_idle, one.pod))[:MAX_IDLE_HOLDERS])


def _timeline(past: UsageHistory) -> Iterator[TimelineStep]:
    period = past.period
    busy, observed = by_gpu(past.card_busy_seconds), by_gpu(past.card_observed_seconds)

    def at(cards: dict[str, ByStep], number: int) -> float | None:
        return known_sum(gains.get(number) for gains in cards.values())

    for number in range(period.count):
        present = at(past.card_present_seconds, number)
        # A lone sample at the edge of a gap shows a card, and no time of it.
        watched, worked = at(observed, number) if observed else present, at(busy, number)
        yield TimelineStep(
            start=stamp(period.start + number * period.step),
            slices_held=past.slices_held.get(number),
            slices_active=past.slices_active.get(number),
            utilization_ratio=round(min(worked / watched, 1), 4)
            if present and watched and worked is not None
            else None,
        )


def _silences(past: UsageHistory) -> Iterator[str]:
    period = past.period
    edges = [period.start, *sorted(past.probes_with_data), period.end + period.probe]
    gaps = [(one, min(other, period.end)) for one, other in pairwise(edges) if other - one > 2 * period.probe]
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:MAX_GAPS]
    for start, end in sorted(longest):
        yield (
            f"No data from {moment(stamp(start))} to {moment(stamp(end))} "
            f"UTC ({format_duration(end - start)})."
        )
    if len(gaps) > len(longest):
        yield f"There are {len(gaps) - len(longest)} shorter gaps too."
    if any(period.start < start and end < period.end for start, end in gaps):
        yield "What an exporter counted during a gap is included if it kept running, and is otherwise lost."
    most = max(past.node_probes.values(), default=0)
    short = sorted((read / most, node) for node, read in past.node_probes.items() if read < 0.99 * most)
    if short:
        said = name_list((f"{node} ({percent(share)})" for share, node in short), 8)
        yield f"Some nodes were read for only part of the time with data: {said}."


def _blind_spots(past: UsageHistory, accounts: UsageTotals, by: str) -> Iterator[str]:
    holders = {key: figures for key, figures in accounts.pods.items() if figures.get("slice_hours_held")}
    if unknown := sum(figures["slice_hours_unknown"] for figures in holders.values()):
        yield f"For {unknown:.1f} slice-hours, use is unknown. They count as neither active nor idle."
    if unmeasured := ["/".join(key) for key, figures in holders.items() if "gpu_hours_used" not in figures]:
        yield (
            f"No use was measured of {name_list(unmeasured)}, so their "
            f"GPU-hours and energy stay with {NO_POD}."
        )
    if unshared := ["/".join(key) for key, figures in holders.items() if "card_hours" not in figures]:
        yield (
            f"The replicas of their cards are unknown, so the card-hours of {name_list(unshared)} stay "
            f"with {NO_POD}."
        )
    if dark := past.card_present_seconds.keys() - {seat.uuid for seat in past.card_joules}:
        yield f"The energy of {plural(len(dark), 'card')} is not reported, and is left out."
    if past.oom_kills is None:
        yield "OOM kills are unknown: there are no counts from the exporter's cluster role."
    key = by.removeprefix("label:")
    if key != by and not any(label_name(key) in labels for labels in past.pods.values()):
        yield (
            f"No pod has the label {key} in Prometheus. List it under pods.labels in the exporter's settings."
        )
    if len(past.clusters) > 1:
        yield (
            f"This adds up {name_list(past.clusters)}. Choose one: --prometheus-selector "
            f"cluster={past.clusters[0]}"
        )
