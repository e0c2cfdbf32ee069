"""The counters of the demo's past, for `report`. They are added up from a reading every half hour."""

from collections import defaultdict

from gputop.demo import night
from gputop.demo.rewind import Rewind
from gputop.demo.scenario import MACHINES, OOM_KILL_AGE_SECONDS, WORKLOADS, Machine
from gputop.feeds.prometheus.usage_history import (
    ByStep,
    GpuPlace,
    Period,
    SeriesKey,
    UsageHistory,
    highest_by_pod,
    label_name,
)
from gputop.model.snapshot import Gpu
from gputop.util.times import aligned_times

_STEP_SECONDS = 1800
_NIGHT_STEP_SECONDS = 120


def simulated_usage(rewind: Rewind, asked: Period) -> UsageHistory:
    period = asked.around(rewind.start, rewind.end)
    start, end = max(period.start, rewind.start), min(period.end, rewind.end)
    usage = _empty_history(period, asked)
    if start >= end:
        return usage
    for machine in MACHINES:
        times = _reading_times(rewind, machine, start, end)
        for earlier, at, snapshot in zip(
            [start, *times], times, rewind.snapshots(machine, times, longest_gap=_STEP_SECONDS), strict=False
        ):
            for gpu in snapshot.gpus if snapshot else ():
                usage.gpus[gpu.uuid], usage.pools[machine.name] = (
                    GpuPlace(machine.name, gpu.model),
                    machine.pool,
                )
                _add_reading(usage, gpu, _seconds_by_step(period, earlier, at))
    usage.probes_with_data = set(range(period.start + period.probe, period.end + 1, period.probe))
    usage.peak_memory_bytes = highest_by_pod(usage.peak_memory_by_gpu)
    was_killed = start < rewind.end - OOM_KILL_AGE_SECONDS <= end
    usage.oom_kills = {(each.namespace, each.name): was_killed for each in WORKLOADS if each.oom_killed}
    return usage


def _empty_history(period: Period, asked: Period) -> UsageHistory:
    return UsageHistory(
        period,
        slice_seconds=defaultdict(dict),
        pod_busy_seconds=defaultdict(dict),
        card_busy_seconds=defaultdict(dict),
        card_observed_seconds=defaultdict(dict),
        card_joules=defaultdict(dict),
        card_present_seconds=defaultdict(dict),
        replicas=defaultdict(dict),
        slices_held={},
        slices_active={},
        pods={},
        peak_memory_bytes={},
        longest_quiet_seconds={},
        oom_kills=None,
        verdicts={},
        probes_with_data=set(),
        node_probes={},
        clusters=[],
        demo=True,
        asked=asked,
    )


def _reading_times(rewind: Rewind, machine: Machine, start: float, end: float) -> list[float]:
    times: set[float] = {*aligned_times(start, end, _STEP_SECONDS), end}
    for each in rewind.nights() if machine.name == night.NODE else ():
        times.update(aligned_times(max(each.period[0], start), min(each.period[1], end), _NIGHT_STEP_SECONDS))
    return sorted(times)


def _seconds_by_step(period: Period, start: float, end: float) -> ByStep:
    overlaps = (min(end, edge) - max(start, edge - period.step) for edge in period.step_ends)
    return {number: seconds for number, seconds in enumerate(overlaps) if seconds > 0}


def _add_reading(usage: UsageHistory, gpu: Gpu, seconds: ByStep) -> None:
    """Count a reading as if it had held for all of the time since the one before."""

    def add(counter: ByStep, rate: float) -> None:
        for number, length in seconds.items():
            counter[number] = counter.get(number, 0) + rate * length

    card = SeriesKey(gpu.uuid)
    add(usage.card_present_seconds[gpu.uuid], 1)
    if gpu.replicas:
        usage.replicas[gpu.uuid].update(dict.fromkeys(seconds, gpu.replicas))
    if gpu.utilization_ratio is not None:
        add(usage.card_busy_seconds[card], gpu.utilization_ratio)
        add(usage.card_observed_seconds[card], 1)
    if gpu.power_watts is not None:
        add(usage.card_joules[card], gpu.power_watts)
    for use in gpu.pods:
        pod, key, slices = (
            SeriesKey(gpu.uuid, use.namespace, use.name),
            (use.namespace, use.name),
            use.slice_count or 0,
        )
        add(usage.slice_seconds[pod._replace(state=use.state)], slices)
        add(usage.slices_held, slices / usage.period.step)
        add(usage.slices_active, slices * (use.state == "active") / usage.period.step)
        if use.utilization_ratio is not None:
            add(usage.pod_busy_seconds[pod], use.utilization_ratio)
        usage.peak_memory_by_gpu[pod] = max(usage.peak_memory_by_gpu.get(pod, 0), use.memory_used_bytes or 0)
        usage.longest_quiet_seconds[key] = max(
            usage.longest_quiet_seconds.get(key, 0), use.quiet_seconds or 0
        )
        labels = {label_name(name): text for name, text in use.labels.items()}
        usage.pods[key] = {"workload_kind": use.workload_kind, "workload": use.workload, **labels}
