"""The preview of a rebalance plan: its summary, tables and warnings."""

from collections.abc import Sequence

from gputop.actions.preview import STUCK, Preview
from gputop.model.fleet import Fleet
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import RebalancePlan
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import Move
from gputop.render.table import Row, Table
from gputop.util.text import name_list, plural
from gputop.util.units import MIB, percent

MAX_GPUS_LISTED = 24
"""In a larger fleet, only the GPUs that change or are over a limit are listed."""


def describe_rebalance(
    plan: RebalancePlan, options: RebalanceOptions, fleet: Fleet, related: PodDependencies, command: str
) -> Preview:
    limit = options.max_pressure
    gpus = [
        Row(
            (before.name, _load(before), _load(after) if after != before else "same"),
            _severity(before, after, limit),
        )
        for before, after in plan.cards
        if len(plan.cards) <= MAX_GPUS_LISTED or after != before or after.over(limit)
    ]
    moves = [
        Row((move.pod.key, _weight(move, options), move.source.name, move.target)) for move in plan.moves
    ]
    blocked = [Row((pod.key, pod.spec.node_name, why), Severity.WARNING) for pod, why in plan.held]
    return Preview(
        title=f"Rebalance: {options.strategy} by {options.by}",
        summary=_summary(plan, options),
        command=command,
        tables=[
            Table(("MOVE", "USES", "FROM", "TO"), moves),
            Table(("GPU" if options.by == "load" else "NODE", "BEFORE", "AFTER"), gpus),
            Table(("STAYS", "ON", "BECAUSE"), blocked),
        ],
        warnings=_warnings(plan, fleet, related),
        writes=bool(plan.moves),
        code=STUCK if plan.stuck else 0,
    )


def peak(levels: Sequence[GpuPressure]) -> str:
    """Return the highest pressure of any shared GPU, as a percentage."""
    return percent(max((level.pressure for level in levels if level.shared), default=None))


def _load(level: GpuPressure) -> str:
    amount = {"slices": f"{level.used:.0f}/{level.usable:.0f} slices", "VRAM": f"{level.used / MIB:,.0f} MiB"}
    load = f"{percent(level.pressure):>4} {amount.get(level.cause, level.cause)}"
    return f"{load}, {plural(level.sessions, 'pod')}"


def _severity(before: GpuPressure, after: GpuPressure, limit: float) -> Severity:
    if after.over(limit):
        return Severity.ERROR
    return Severity.MUTED if after == before else Severity.OK


def _weight(move: Move, options: RebalanceOptions) -> str:
    if options.by == "slices":
        return plural(move.demand.slices, "slice")
    return f"{(move.demand.memory_bytes or 0) / MIB:,.0f} MiB"


def _summary(plan: RebalancePlan, options: RebalanceOptions) -> str:
    moves = plural(len(plan.moves), "move")
    if options.strategy == "pack":
        emptied = list(dict.fromkeys(move.source.node for move in plan.moves))
        if emptied:
            return f"{moves} to empty {name_list(emptied)}. Each restarts its pod."
        return f"Nothing to do: no node can be emptied in {plural(options.max_moves, 'move')}."
    limits = f"{percent(options.max_pressure)} or the sessions maximum"
    over = f"{plural(len(plan.over), 'GPU')} over {limits}"
    if not plan.moves:
        if plan.over:
            return f"No pod can move, with {over}."
        return f"Nothing to do: no shared GPU is over {limits}."
    before, after = (peak(levels) for levels in zip(*plan.cards, strict=True))
    parts = [
        moves,
        f"peak {before} → {after}" if before != after else "",
        f"leaving {over}" if plan.over else "",
    ]
    return f"{', '.join(filter(None, parts))}. Each restarts its pod."


def _warnings(plan: RebalancePlan, fleet: Fleet, related: PodDependencies) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for node, why in plan.closed.items():
        by_reason.setdefault(why, []).append(node)
    warnings = [f"Excluded as a destination: {name_list(nodes)} ({why})." for why, nodes in by_reason.items()]
    pods = [move.pod for move in plan.moves]
    uses = {pod.uid: fleet.by_name[pod.spec.node_name].uses_of(pod) for pod in pods}
    concerns = {
        "No reading of {}, so a stream would go unnoticed.": [pod for pod in pods if not uses[pod.uid]],
        "Ends the stream of {}.": [pod for pod in pods if any(use.may_stream for _, use in uses[pod.uid])],
        "The hostPath data of {} stays behind.": [
            pod for pod in pods if any(volume.host_path for volume in pod.spec.volumes)
        ],
        "The owner of {} cannot be read, so a rollout would go unnoticed.": [
            pod for pod in pods if related.owner_of(pod) is None
        ],
    }
    for template, affected in concerns.items():
        if affected:
            warnings.append(template.format(name_list([pod.key for pod in affected])))
    if pods and related.budgets is None:
        warnings.append("PodDisruptionBudgets cannot be read; the API server still enforces them.")
    return warnings
