"""Builds the usage report for a period: its rows, idle pods, targets, timeline and data gaps."""

from collections.abc import Iterator
from itertools import pairwise

from msgspec.structs import replace

from gputop.advice.history import WEEK
from gputop.advice.report.totals import (
    GPU_GROUPINGS,
    NO_POD,
    UNLABELLED,
    Price,
    ReportRow,
    UsageTotals,
    by_gpu,
    row_of,
    rows_of,
    sum_usage,
)
from gputop.feeds.monitor import Monitor
from gputop.feeds.prometheus.query_groups import collect_warnings
from gputop.feeds.prometheus.usage_history import ByStep, Period, UsageHistory, label_name
from gputop.history.monitor import past_of
from gputop.kube.lookup import list_optional
from gputop.model.base import Record
from gputop.model.hardware import model_matches
from gputop.model.k8s.objects import Node
from gputop.model.pools import pool_of
from gputop.util.errors import GputopError
from gputop.util.text import name_list, plural
from gputop.util.time_windows import known_mean, known_sum
from gputop.util.times import stamp as stamp
from gputop.util.units import format_duration, percent

MAX_IDLE_HOLDERS = 10
MAX_GAPS = 10
MAX_WARNINGS = 3

METHODS = {
    "energy": "Energy is measured per GPU, not per pod. A pod is charged the GPU's mean power for each "
    f"second that it kept the GPU busy; the rest is listed under {NO_POD}.",
    "card_hours": (
        f"Card-hours are slice-hours ÷ replicas per GPU; time that no pod held is listed under {NO_POD}."
    ),
    "gpu_hours_used": "A GPU-hour used is one GPU fully busy for an hour, as sampled by the driver.",
    "peak_memory_bytes": "Peak VRAM is the most that one pod used on one GPU.",
}


class ReportQuery(Record, frozen=True, kw_only=True):
    """The options of `gputop report`: the period, the grouping, the namespace and the price."""

    seconds: float = WEEK
    until: float | None = None
    by: str = "namespace"
    namespace: str | None = None
    price: Price | None = None


class IdleHolder(Record, frozen=True, kw_only=True):
    """A pod that held slices while it was idle."""

    pod: str
    slice_hours_idle: float
    slice_hours_held: float
    longest_quiet_seconds: float | None


class TargetAttainment(Record, frozen=True, kw_only=True):
    """How much of the time one target was met."""

    name: str
    met_ratio: float | None
    """The share of the evaluated time in which the target was met."""
    judged_ratio: float
    """The share of the period in which the target could be evaluated."""


class TimelineStep(Record, frozen=True, kw_only=True):
    """The fleet's mean slice counts and utilisation during one step of the period."""

    start: str
    slices_held: float | None
    slices_active: float | None
    utilization_ratio: float | None


class Report(Record, frozen=True, kw_only=True):
    """The result of `gputop report`."""

    version: int = 1
    demo: bool
    start: str
    end: str
    seconds: int
    covered_ratio: float
    partial: bool = False
    """True if the server said that an answer was partial, so that totals may be too low. `gaps` says why."""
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


def moment(stamped: str) -> str:
    """Shorten a timestamp from `stamp` to `YYYY-MM-DD HH:MM`."""
    return stamped[:16].replace("T", " ")


async def ask_report(monitor: Monitor, question: ReportQuery) -> Report:
    """Read the usage history from the monitor's past and build the report."""
    past = past_of(monitor)
    if past is None:
        raise GputopError(
            "A report needs history, and this feed has none. Specify the Prometheus that scrapes gputop's "
            "exporters: --prometheus URL, or --prometheus NAMESPACE/SERVICE:PORT."
        )
    period = Period.ending(question.until or monitor.clock.time(), question.seconds)
    with collect_warnings() as warnings:
        usage = await past.usage(period)
    if not (usage.probes_with_data or usage.slice_seconds or usage.card_busy_seconds):
        if warnings:
            raise GputopError(
                f"{past.where} answered only in part, and with no gputop_ series: "
                f"{min(warnings).rstrip('.')}. Try again when all of its stores answer."
            )
        raise GputopError(
            f"{past.where} has no gputop_ series from {moment(stamp(period.start))} to "
            f"{moment(stamp(period.end))} UTC. A report needs gputop's exporter, since dcgm-exporter has "
            "no per-pod counters; `gputop doctor` checks that it is scraped. If it is, the period is older "
            "than the data that is kept."
        )
    notes = await _fill_in_pools(monitor, usage) if question.by == "pool" else []
    report = build_report(usage, question, sorted(warnings))
    return replace(report, gaps=(*report.gaps, *notes))


async def _fill_in_pools(monitor: Monitor, past: UsageHistory) -> list[str]:
    """Take from today's labels the pools that an older cluster exporter did not publish, and say so."""
    if not (unknown := {place.node for place in past.gpus.values()} - past.pools.keys()):
        return []
    nodes = (await list_optional(monitor.api, "/api/v1/nodes", Node)).items
    today = {node.name: pool_of(node.metadata.labels) for node in nodes if node.name in unknown}
    past.pools |= today
    notes = {
        "Their pools are taken from today's labels": today.keys(),
        f"They are listed under {UNLABELLED}": unknown - today.keys(),
    }
    return [
        f"Prometheus has no pool for some nodes: {name_list(sorted(names))}. {note}."
        for note, names in notes.items()
        if names
    ]


def build_report(past: UsageHistory, question: ReportQuery, warnings: list[str]) -> Report:
    """Build the report from the usage history. `warnings` are those that Prometheus returned."""
    period, price = past.asked or past.period, question.price
    totals, probes = sum_usage(past, price), period.seconds // past.period.probe
    available = (
        [{"card_hours_available": sum(totals.available_hours.values())}]
        if question.by in GPU_GROUPINGS
        else []
    )
    partial = [f"Prometheus may have returned partial data: {warning}" for warning in warnings[:MAX_WARNINGS]]
    if len(warnings) > MAX_WARNINGS:
        partial.append(f"It gave {plural(len(warnings) - MAX_WARNINGS, 'other warning')} too.")
    return Report(
        demo=past.demo,
        start=stamp(period.start),
        end=stamp(period.end),
        seconds=period.seconds,
        covered_ratio=round(len(past.probes_with_data) / probes, 4),
        partial=bool(warnings),
        by=question.by,
        price=price,
        rows=tuple(rows_of(totals, past, question.by, question.namespace, price)),
        rest=row_of(NO_POD, [totals.rest], price, None),
        total=row_of("total", [*totals.pods.values(), totals.rest, *available], price, len(totals.pods)),
        idle_holders=_idle_holders(totals, past, question.namespace),
        targets=tuple(
            TargetAttainment(
                name=name, met_ratio=known_mean(verdicts), judged_ratio=round(len(verdicts) / probes, 4)
            )
            for name, verdicts in past.verdicts.items()
        ),
        timeline=tuple(_timeline(past)),
        gaps=(
            *partial,
            *_data_gaps(past),
            *_caveats(past, totals, question.by),
            *_price_caveats(past, price),
        ),
        methods=METHODS,
    )


def _idle_holders(totals: UsageTotals, past: UsageHistory, namespace: str | None) -> tuple[IdleHolder, ...]:
    holders = [
        IdleHolder(
            pod="/".join(key),
            slice_hours_idle=round(usage["slice_hours_idle"], 6),
            slice_hours_held=round(usage["slice_hours_held"], 6),
            longest_quiet_seconds=past.longest_quiet_seconds.get(key),
        )
        for key, usage in totals.pods.items()
        if usage.get("slice_hours_idle") and namespace in (None, key[0])
    ]
    return tuple(
        sorted(holders, key=lambda holder: (-holder.slice_hours_idle, holder.pod))[:MAX_IDLE_HOLDERS]
    )


def _timeline(past: UsageHistory) -> Iterator[TimelineStep]:
    period = past.period
    busy, observed = by_gpu(past.card_busy_seconds), by_gpu(past.card_observed_seconds)

    def total_at(by_uuid: dict[str, ByStep], step: int) -> float | None:
        return known_sum(by_step.get(step) for by_step in by_uuid.values())

    for step in range(period.count):
        present = total_at(past.card_present_seconds, step)
        # A single sample at the edge of a gap shows that a GPU is present, but covers no time.
        observed_seconds = total_at(observed, step) if observed else present
        busy_seconds = total_at(busy, step)
        utilization = None
        if present and observed_seconds and busy_seconds is not None:
            utilization = round(min(busy_seconds / observed_seconds, 1), 4)
        yield TimelineStep(
            start=stamp(period.start + step * period.step),
            slices_held=past.slices_held.get(step),
            slices_active=past.slices_active.get(step),
            utilization_ratio=utilization,
        )


def _data_gaps(past: UsageHistory) -> Iterator[str]:
    """Describe the times, and the nodes, for which Prometheus has no data."""
    period, probe = past.asked or past.period, past.period.probe
    edges = [period.start, *sorted(past.probes_with_data), period.end + probe]
    gaps = [
        (earlier, min(later, period.end)) for earlier, later in pairwise(edges) if later - earlier > 2 * probe
    ]
    longest = sorted(gaps, key=lambda gap: gap[0] - gap[1])[:MAX_GAPS]
    for start, end in sorted(longest):
        yield (
            f"No data from {moment(stamp(start))} to {moment(stamp(end))} "
            f"UTC ({format_duration(end - start)})."
        )
    if len(gaps) > len(longest):
        yield f"There are {len(gaps) - len(longest)} shorter gaps too."
    if any(period.start < start and end < period.end for start, end in gaps):
        yield "Usage during a gap is included if the exporter kept running, and is otherwise lost."
    max_probes = max(past.node_probes.values(), default=0)
    partly_read = sorted(
        (probes / max_probes, node) for node, probes in past.node_probes.items() if probes < 0.99 * max_probes
    )
    if partly_read:
        nodes = name_list((f"{node} ({percent(share)})" for share, node in partly_read), 8)
        yield f"Some nodes have readings for only part of the covered time: {nodes}."


def _caveats(past: UsageHistory, totals: UsageTotals, by: str) -> Iterator[str]:
    """Describe what else the report could not measure or attribute."""
    holders = {key: usage for key, usage in totals.pods.items() if usage.get("slice_hours_held")}
    if unknown := sum(usage["slice_hours_unknown"] for usage in holders.values()):
        yield f"For {unknown:.1f} slice-hours, usage is unknown. They count as neither active nor idle."
    if unmeasured := ["/".join(key) for key, usage in holders.items() if "gpu_hours_used" not in usage]:
        yield (
            f"No usage was measured for {name_list(unmeasured)}, so their GPU-hours and energy are listed "
            f"under {NO_POD}."
        )
    if without_replicas := ["/".join(key) for key, usage in holders.items() if "card_hours" not in usage]:
        yield (
            f"The replicas per GPU are unknown for {name_list(without_replicas)}, so their card-hours are "
            f"listed under {NO_POD}."
        )
    if without_energy := past.card_present_seconds.keys() - {series.uuid for series in past.card_joules}:
        yield f"The energy of {plural(len(without_energy), 'GPU')} is not reported, and is left out."
    if past.oom_kills is None:
        yield "OOM kills are unknown: there are no metrics from the cluster exporter."
    key = by.removeprefix("label:")
    if key != by and not any(label_name(key) in labels for labels in past.pods.values()):
        yield (
            f"No pod has the label {key} in Prometheus. List it under pods.labels in the exporter's settings."
        )
    if len(past.clusters) > 1:
        yield (
            f"This report combines the clusters {name_list(past.clusters)}. Choose one: "
            f"--prometheus-selector cluster={past.clusters[0]}"
        )


def _price_caveats(past: UsageHistory, price: Price | None) -> Iterator[str]:
    if price is None:
        return
    models = {place.model for place in past.gpus.values()}
    if unpriced := sorted(
        model or "GPUs of an unknown model" for model in models if price.of_model(model) is None
    ):
        yield f"The costs leave out {name_list(unpriced, 10)}: give a price for each, or one without a model."
    if unused := [name for name in price.models if not any(model_matches(name, model) for model in models)]:
        yield f"No GPU model matches {name_list(unused)}. There are {name_list(sorted(models), 10)}."
