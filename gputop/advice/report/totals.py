"""Sums a period's usage by groups of pods or of GPUs. The rows and the rest add up to the total."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import add
from typing import Literal, NamedTuple

from gputop.feeds.prometheus.usage_history import (
    ByStep,
    GpuPlace,
    PodKey,
    SeriesKey,
    UsageHistory,
    label_name,
)
from gputop.model.base import Record
from gputop.model.hardware import model_matches
from gputop.util.units import HOUR

KWH = 3.6e6
NO_POD = "(no pod)"
OTHERS = "(other namespaces)"
UNLABELLED = "(none)"

PriceUnit = Literal["card-hour", "slice-hour", "kwh"]
_PRICED = {"card-hour": "card_hours", "slice-hour": "slice_hours_held", "kwh": "energy_kwh"}
GPU_GROUPINGS = ("model", "node", "pool")


class Price(Record, frozen=True, kw_only=True):
    """The price of one unit of usage, in any currency."""

    amount: float | None = None
    """For the GPU models that `models` does not have."""
    per: PriceUnit = "card-hour"
    models: dict[str, float] = {}
    """By a part of a GPU model's name. The longest that matches wins."""

    def of_model(self, model: str) -> float | None:
        names = [name for name in self.models if model_matches(name, model)]
        return self.models[max(names, key=len)] if names else self.amount

    def cost_of(self, usage: "Figures", model: str = "") -> float | None:
        amount, basis = self.of_model(model), usage.get(_PRICED[self.per])
        return None if amount is None or basis is None else amount * basis


class ReportRow(Record, frozen=True, kw_only=True):
    """The usage of one group of pods. A value that was not measured is None."""

    name: str
    pods: int | None = None
    slice_hours_held: float | None = None
    slice_hours_active: float | None = None
    slice_hours_idle: float | None = None
    slice_hours_unknown: float | None = None
    gpu_hours_used: float | None = None
    card_hours: float | None = None
    """Slice-hours ÷ replicas per GPU."""
    peak_memory_bytes: int | None = None
    energy_kwh: float | None = None
    oom_kills: int | None = None
    cost: float | None = None
    card_hours_available: float | None = None
    """The time for which the row's GPUs were there, held or not. Only by model, node or pool."""


SUMMED = [name for name in ReportRow.__struct_fields__ if name not in ("name", "pods", "peak_memory_bytes")]
Figures = dict[str, float]
"""Usage values, keyed by the field names of `ReportRow`."""


class UsageTotals(NamedTuple):
    """A period's usage per pod, and the unattributed rest."""

    pods: dict[PodKey, Figures]
    rest: Figures
    """The part of the GPUs' totals that is attributed to no pod."""
    shares: Mapping[tuple[PodKey, str], Figures] = {}
    """Each pod's usage of each GPU, by the GPU's UUID."""
    available_hours: Mapping[str, float] = {}
    """By UUID."""


def _add(usage: Figures, name: str, amount: float) -> None:
    usage[name] = usage.get(name, 0) + amount


def by_gpu(counters: dict[SeriesKey, ByStep]) -> dict[str, ByStep]:
    """Sum the counters' increases per GPU UUID and step."""
    by_uuid: dict[str, ByStep] = defaultdict(dict)
    for series_key, increases in counters.items():
        for step, increase in increases.items():
            by_uuid[series_key.uuid][step] = by_uuid[series_key.uuid].get(step, 0) + increase
    return by_uuid


def _nearest(values: ByStep, step: int) -> float | None:
    """Return the value at this step, or else at the closest step that has one."""
    return values.get(step) or (values[min(values, key=lambda n: abs(n - step))] if values else None)


def sum_usage(past: UsageHistory, price: Price | None = None) -> UsageTotals:
    """Total each pod's usage over the period, and price it by the model of each GPU that it used."""
    shares, available = _shares(past), _available_hours(past)
    on_gpu: dict[str, list[Figures]] = defaultdict(list)
    of_pod: dict[PodKey, list[Figures]] = defaultdict(list)
    for (key, uuid), usage in shares.items():
        on_gpu[uuid].append(usage)
        of_pod[key].append(usage)
    rests = _unattributed(past, available, on_gpu)
    for uuid, usage in (*((uuid, usage) for (_, uuid), usage in shares.items()), *rests.items()):
        if price and (cost := price.cost_of(usage, past.gpus.get(uuid, GpuPlace()).model)) is not None:
            usage["cost"] = cost
    pods = {key: _combined(members) for key, members in of_pod.items()}
    return UsageTotals(pods, _combined(rests.values()), shares, available)


def _combined(members: Iterable[Figures]) -> Figures:
    total: Figures = {}
    for usage in members:
        for name, amount in usage.items():
            total[name] = (max if name == "peak_memory_bytes" else add)(total.get(name, 0), amount)
    return total


def _shares(past: UsageHistory) -> dict[tuple[PodKey, str], Figures]:
    """Total each pod's usage of each GPU. A GPU's energy is divided by busy time."""
    shares: dict[tuple[PodKey, str], Figures] = defaultdict(dict)

    def share_of(series_key: SeriesKey) -> Figures:
        return shares[(series_key.namespace, series_key.pod), series_key.uuid]

    for series_key, increases in past.slice_seconds.items():
        usage, replicas = share_of(series_key), past.replicas.get(series_key.uuid, {})
        for name in ("held", series_key.state if series_key.state in ("active", "idle") else "unknown"):
            _add(usage, f"slice_hours_{name}", sum(increases.values()) / HOUR)
        for step, seconds in increases.items():
            if count := _nearest(replicas, step):
                _add(usage, "card_hours", seconds / count / HOUR)
    observed, joules = by_gpu(past.card_observed_seconds), by_gpu(past.card_joules)
    all_pods_busy = by_gpu(past.pod_busy_seconds)
    for series_key, increases in past.pod_busy_seconds.items():
        usage = share_of(series_key)
        _add(usage, "gpu_hours_used", sum(increases.values()) / HOUR)
        for step, busy in increases.items():
            present = past.card_present_seconds.get(series_key.uuid, {})
            observed_seconds = observed[series_key.uuid].get(step) or present.get(step, 0)
            # The pods on a GPU are never charged more than its total energy.
            seconds = max(observed_seconds, all_pods_busy[series_key.uuid][step])
            if seconds and step in joules[series_key.uuid]:
                _add(usage, "energy_kwh", joules[series_key.uuid][step] * busy / seconds / KWH)
    for series_key, peak in past.peak_memory_by_gpu.items():
        share_of(series_key)["peak_memory_bytes"] = peak
    longest_held = dict(sorted(shares, key=lambda share: shares[share].get("slice_hours_held", 0)))
    # A history that was built with the first release's fields has each peak only by pod.
    for key, peak in () if past.peak_memory_by_gpu else past.peak_memory_bytes.items():
        shares[key, longest_held.get(key, "")]["peak_memory_bytes"] = peak
    for key, kills in (past.oom_kills or {}).items():
        if kills:
            shares[key, longest_held.get(key, "")]["oom_kills"] = kills
    for usage in shares.values():
        _fill_zeros(usage, counts_oom_kills=past.oom_kills is not None)
    return dict(shares)


def _fill_zeros(usage: Figures, *, counts_oom_kills: bool) -> None:
    """Set to zero the values that were measured but never counted, so that they do not read as unknown."""
    if counts_oom_kills:
        usage.setdefault("oom_kills", 0)
    if "slice_hours_held" in usage:
        for state in ("active", "idle", "unknown"):
            usage.setdefault(f"slice_hours_{state}", 0)


def _available_hours(past: UsageHistory) -> dict[str, float]:
    """Return how long each GPU was there, by its own counter unless the probes show clearly more.

    The counter is exact, but stands still while the GPU reports no utilisation, as under MIG.
    """
    observed, hours = by_gpu(past.card_observed_seconds), {}
    for uuid in {*observed, *past.card_present_seconds}:
        counted, probed = sum(observed[uuid].values()), sum(past.card_present_seconds.get(uuid, {}).values())
        hours[uuid] = (counted if counted and probed <= counted + past.period.probe else probed) / HOUR
    return hours


def _unattributed(
    past: UsageHistory, available: Mapping[str, float], on_gpu: Mapping[str, list[Figures]]
) -> dict[str, Figures]:
    """Return what is left of each GPU's totals after subtracting its pods' usage."""
    gpu_totals = {
        "card_hours": available,
        "gpu_hours_used": {
            uuid: sum(steps.values()) / HOUR for uuid, steps in by_gpu(past.card_busy_seconds).items()
        },
        "energy_kwh": {uuid: sum(steps.values()) / KWH for uuid, steps in by_gpu(past.card_joules).items()},
    }
    rests: dict[str, Figures] = defaultdict(dict)
    for name, totals in gpu_totals.items():
        for uuid, total in totals.items():
            rests[uuid][name] = max(total - sum(usage.get(name, 0) for usage in on_gpu.get(uuid, ())), 0)
    return rests


def gpu_group_name(uuid: str, past: UsageHistory, by: str) -> str:
    """Return the name of the row that a GPU belongs to when grouping by model, node or pool."""
    node, model = past.gpus.get(uuid, GpuPlace())
    return {"model": model, "node": node, "pool": past.pools.get(node)}[by] or UNLABELLED


def group_name(key: PodKey, past: UsageHistory, by: str) -> str:
    """Return the name of the row that the pod belongs to when grouping by `by`."""
    labels = past.pods.get(key, {})
    if by == "namespace":
        return key[0]
    if by == "workload":
        return f"{key[0]}/{labels.get('workload_kind') or 'Pod'}/{labels.get('workload') or key[1]}"
    if by == "pod":
        return "/".join(key)
    return labels.get(label_name(by.removeprefix("label:"))) or UNLABELLED


def row_of(name: str, members: Iterable[Figures], price: Price | None, pods: int | None) -> ReportRow:
    """Sum the usage of `members` into one row. `price` is for members that `sum_usage` has not priced."""
    sums = _combined(members)
    if price and "cost" not in sums and (cost := price.cost_of(sums)) is not None:
        sums["cost"] = cost
    peak, kills = sums.pop("peak_memory_bytes", None), sums.pop("oom_kills", None)
    return ReportRow(
        name=name,
        pods=pods,
        peak_memory_bytes=None if peak is None else round(peak),
        oom_kills=None if kills is None else round(kills),
        **{field: round(sums[field], 6) for field in SUMMED if field in sums},
    )


def rows_of(
    accounts: UsageTotals, past: UsageHistory, by: str, namespace: str | None, price: Price | None
) -> Iterator[ReportRow]:
    """Yield one row per group, most slice-hours first. Pods outside `namespace` share the last row."""
    members: dict[str, list[Figures]] = defaultdict(list)
    pods: dict[str, set[PodKey]] = defaultdict(set)
    if by in GPU_GROUPINGS:
        usages = [
            (key, gpu_group_name(uuid, past, by), usage) for (key, uuid), usage in accounts.shares.items()
        ]
        for uuid, hours in accounts.available_hours.items():
            members[gpu_group_name(uuid, past, by)].append({"card_hours_available": hours})
    else:
        usages = [(key, group_name(key, past, by), usage) for key, usage in accounts.pods.items()]
    for key, name, usage in usages:
        group = name if namespace in (None, key[0]) else OTHERS
        members[group].append(usage)
        pods[group].add(key)
    rows = (row_of(name, group, price, len(pods[name])) for name, group in members.items())
    yield from sorted(rows, key=lambda row: (row.name == OTHERS, -(row.slice_hours_held or 0), row.name))
