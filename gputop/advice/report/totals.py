"""Sum a period up by namespace, workload or label, so that the rows and the rest make the total."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gputop.feeds.prometheus.usage_history import ByStep, PodKey, SeriesKey, UsageHistory, label_name
from gputop.model.base import Record
from gputop.util.windows import known_sum

HOUR = 3600
KWH = 3.6e6
NO_POD = "(no pod)"
OTHERS = "(other namespaces)"
UNLABELLED = "(none)"

PriceUnit = Literal["card-hour", "slice-hour", "kwh"]


class Price(Record, frozen=True, kw_only=True):
    amount: float
    per: PriceUnit = "card-hour"


class ReportRow(Record, frozen=True, kw_only=True):
    name: str
    pods: int | None = None
    slice_hours_held: float | None = None
    slice_hours_active: float | None = None
    slice_hours_idle: float | None = None
    slice_hours_unknown: float | None = None
    gpu_hours_used: float | None = None
    card_hours: float | None = None
    """Slice-hours ÷ the card's replicas."""
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    oom_kills: int | None = None
    cost: float | None = None


SUMMED = [name for name in ReportRow.__struct_fields__ if name not in ("name", "pods", "peak_memory_bytes")]
Figures = dict[str, float]


class UsageTotals(NamedTuple):
    pods: dict[PodKey, Figures]
    rest: Figures
    """Of the cards, and no pod's."""


def _add(figures: Figures, name: str, amount: float) -> None:
    figures[name] = figures.get(name, 0) + amount


def by_gpu(counters: dict[SeriesKey, ByStep]) -> dict[str, ByStep]:
    cards: dict[str, ByStep] = defaultdict(dict)
    for series_key, gains in counters.items():
        for number, gain in gains.items():
            cards[series_key.uuid][number] = cards[series_key.uuid].get(number, 0) + gain
    return cards


def _nearest(values: ByStep, number: int) -> float | None:
    return values.get(number) or (values[min(values, key=lambda n: abs(n - number))] if values else None)


def _total(cards: dict[str, ByStep]) -> float:
    return sum(sum(gains.values()) for gains in cards.values())


def sum_usage(past: UsageHistory) -> UsageTotals:
    pods: dict[PodKey, Figures] = defaultdict(dict)
    for series_key, gains in past.slice_seconds.items():
        figures, replicas = pods[series_key.namespace, series_key.pod], past.replicas.get(series_key.uuid, {})
        for name in ("held", series_key.state if series_key.state in ("active", "idle") else "unknown"):
            _add(figures, f"slice_hours_{name}", sum(gains.values()) / HOUR)
        for number, seconds in gains.items():
            if count := _nearest(replicas, number):
                _add(figures, "card_hours", seconds / count / HOUR)
    observed, joules = by_gpu(past.card_observed_seconds), by_gpu(past.card_joules)
    claimed = by_gpu(past.pod_busy_seconds)
    for series_key, gains in past.pod_busy_seconds.items():
        figures = pods[series_key.namespace, series_key.pod]
        _add(figures, "gpu_hours_used", sum(gains.values()) / HOUR)
        for number, busy in gains.items():
            watched = observed[series_key.uuid].get(number) or past.card_present_seconds.get(
                series_key.uuid, {}
            ).get(number, 0)
            # The pods of a card never get more than all of its energy.
            seconds = max(watched, claimed[series_key.uuid][number])
            if seconds and number in joules[series_key.uuid]:
                _add(figures, "energy_kwh", joules[series_key.uuid][number] * busy / seconds / KWH)
    for key, peak in past.peak_memory_bytes.items():
        pods[key]["peak_memory_bytes"] = peak
    for key, kills in (past.oom_kills or {}).items():
        if kills:
            pods[key]["oom_kills"] = kills
    for figures in pods.values():
        if past.oom_kills is not None:
            figures.setdefault("oom_kills", 0)
        for state in ("active", "idle", "unknown") if "slice_hours_held" in figures else ():
            figures.setdefault(f"slice_hours_{state}", 0)
    return UsageTotals(dict(pods), _rest(past, list(pods.values())))


def _rest(past: UsageHistory, pods: list[Figures]) -> Figures:
    observed, present = by_gpu(past.card_observed_seconds), past.card_present_seconds
    card_seconds = sum(
        max(sum(observed[uuid].values()), sum(present.get(uuid, {}).values()))
        for uuid in {*observed, *present}
    )
    wholes = {
        "card_hours": card_seconds / HOUR if card_seconds else None,
        "gpu_hours_used": _total(by_gpu(past.card_busy_seconds)) / HOUR if past.card_busy_seconds else None,
        "energy_kwh": _total(by_gpu(past.card_joules)) / KWH if past.card_joules else None,
    }
    return {
        name: max(whole - sum(figures.get(name, 0) for figures in pods), 0)
        for name, whole in wholes.items()
        if whole is not None
    }


def group_name(key: PodKey, past: UsageHistory, by: str) -> str:
    labels = past.pods.get(key, {})
    if by == "namespace":
        return key[0]
    if by == "workload":
        return f"{key[0]}/{labels.get('workload_kind') or 'Pod'}/{labels.get('workload') or key[1]}"
    return "/".join(key) if by == "pod" else labels.get(label_name(by.removeprefix("label:"))) or UNLABELLED


def row_of(name: str, members: Iterable[Figures], price: Price | None, pods: int | None) -> ReportRow:
    members = list(members)
    sums = {field: known_sum(figures.get(field) for figures in members) for field in SUMMED}
    if price is not None:
        basis = sums[
            {"card-hour": "card_hours", "slice-hour": "slice_hours_held", "kwh": "energy_kwh"}[price.per]
        ]
        sums["cost"] = None if basis is None else basis * price.amount
    peak = max(
        (figures["peak_memory_bytes"] for figures in members if "peak_memory_bytes" in figures), default=None
    )
    kills = sums.pop("oom_kills")
    return ReportRow(
        name=name,
        pods=pods,
        peak_memory_bytes=None if peak is None else round(peak),
        oom_kills=None if kills is None else round(kills),
        **{field: None if value is None else round(value, 6) for field, value in sums.items()},
    )


def rows_of(
    accounts: UsageTotals, past: UsageHistory, by: str, namespace: str | None, price: Price | None
) -> Iterator[ReportRow]:
    """Most slice-hours first, and last the pods that `namespace` leaves out."""
    groups: dict[str, list[Figures]] = defaultdict(list)
    for key, figures in accounts.pods.items():
        groups[group_name(key, past, by) if namespace in (None, key[0]) else OTHERS].append(figures)
    rows = (row_of(name, members, price, len(members)) for name, members in groups.items())
    yield from sorted(rows, key=lambda row: (row.name == OTHERS, -(row.slice_hours_held or 0), row.name))
