"""The preview of a rebalance plan: its summary, tables and warnings."""

from collections import Counter
from collections.abc import Sequence

from gputop.actions.preview import STUCK, Description, Preview
from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.severity import Severity
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.planner import RebalancePlan
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.state import Move
from gputop.plan.why import Why
from gputop.render.table import Row, Table
from gputop.util.text import name_list, plural
from gputop.util.units import MIB, percent

MAX_GPUS_LISTED = 24
"""In a larger fleet, the GPUs that change are listed, and only the worst of those that stay over a limit."""
MAX_OVER_LISTED = 10
MAX_PODS_LISTED = 12
"""When more pods than this stay, they are grouped by their reason."""
MAX_GROUPS_LISTED = 8


def describe_rebalance(
    plan: RebalancePlan, options: RebalanceOptions, fleet: Fleet, related: PodDependencies, command: str
) -> Preview:
    """Return the whole preview of a plan that did not come from the `Rebalance` action."""
    title, summary, _, tables, _ = rebalance_description(plan, options)
    warnings, code = rebalance_warnings(plan, fleet, related), STUCK if plan.stuck else 0
    return Preview(title, summary, command, tables, warnings, writes=bool(plan.moves), code=code)


def rebalance_description(plan: RebalancePlan, options: RebalanceOptions) -> Description:
    moves = [
        Row((move.pod.key, _weight(move, options), move.source.name, move.target)) for move in plan.moves
    ]
    tables = [
        Table(("MOVE", "USES", "FROM", "TO"), moves),
        Table((_unit(options).upper(), "BEFORE", "AFTER"), _gpu_rows(plan, options)),
        Table(("STAYS", "ON", "BECAUSE"), _held_rows(plan.held, options)),
    ]
    return Description(f"Rebalance: {options.strategy} by {options.by}", _summary(plan, options), [], tables)


def _unit(options: RebalanceOptions) -> str:
    """What a pressure is measured on. Slices are counted by node."""
    return "GPU" if options.by == "load" else "node"


def _gpu_rows(plan: RebalancePlan, options: RebalanceOptions) -> list[Row]:
    limit, listed, hidden = options.max_pressure, plan.cards, []
    if len(plan.cards) > MAX_GPUS_LISTED and not options.show_all:
        unchanged = (pair for pair in plan.cards if pair[0] == pair[1] and pair[1].over(limit))
        over = sorted(unchanged, key=lambda pair: -pair[1].pressure)
        listed = (*(pair for pair in plan.cards if pair[0] != pair[1]), *over[:MAX_OVER_LISTED])
        hidden = [after for _, after in over[MAX_OVER_LISTED:]]
    rows = [
        Row(
            (before.name, _load(before), _load(after) if after != before else "same"),
            _severity(before, after, limit),
        )
        for before, after in listed
    ]
    if hidden:
        cells = (f"{len(hidden)} more", f"up to {peak(hidden)}", "same, over a limit (--show-all)")
        rows.append(Row(cells, Severity.ERROR))
    return rows


def _held_rows(held: Sequence[tuple[Pod, Why]], options: RebalanceOptions) -> list[Row]:
    if len(held) <= MAX_PODS_LISTED or options.show_all:
        return [Row((pod.key, pod.spec.node_name, why), Severity.WARNING) for pod, why in held]
    # The commonest reasons get a row each. The rest, whose texts often name a pod's own owner or
    # destination, get a row for each code.
    common = {
        why for why, count in Counter(why for _, why in held).most_common(MAX_GROUPS_LISTED) if count > 1
    }
    groups: dict[str, list[tuple[Pod, Why]]] = {}
    for pod, why in held:
        groups.setdefault(why if why in common else why.code, []).append((pod, why))
    rows = []
    for group in sorted(groups.values(), key=len, reverse=True):
        (pod, why), nodes = group[0], {pod.spec.node_name for pod, _ in group}
        cells = (
            name_list((pod.key for pod, _ in group), 1),
            pod.spec.node_name if len(nodes) == 1 else plural(len(nodes), "node"),
            why if why in common or len(group) == 1 else f"for example: {why}",
        )
        rows.append(Row(cells, Severity.WARNING))
    return [*rows, Row(("", "", f"--show-all lists all {len(held)} pods"), Severity.MUTED)]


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
    over = f"{plural(len(plan.over), _unit(options))} over {limits}"
    if not plan.moves:
        if plan.over:
            return f"No pod can move, with {over}."
        return f"Nothing to do: no {'shared GPU' if options.by == 'load' else 'node'} is over {limits}."
    before, after = (peak(levels) for levels in zip(*plan.cards, strict=True))
    parts = [
        moves,
        f"peak {before} → {after}" if before != after else "",
        f"leaving {over}" if plan.over else "",
    ]
    return f"{', '.join(filter(None, parts))}. Each restarts its pod."


def rebalance_warnings(plan: RebalancePlan, fleet: Fleet, related: PodDependencies) -> list[Why]:
    warnings = _exclusions(plan)
    pods = [move.pod for move in plan.moves]
    uses = {pod.uid: fleet.by_name[pod.spec.node_name].uses_of(pod) for pod in pods}
    concerns = {
        ("no_reading", "No reading of {}, so a stream would go unnoticed."): [
            pod for pod in pods if not uses[pod.uid]
        ],
        ("ends_stream", "Ends the stream of {}."): [
            pod for pod in pods if any(use.may_stream for _, use in uses[pod.uid])
        ],
        ("host_path", "The hostPath data of {} stays behind."): [
            pod for pod in pods if any(volume.host_path for volume in pod.spec.volumes)
        ],
        ("objects_unreadable", "The owner of {} cannot be read, so a rollout would go unnoticed."): [
            pod for pod in pods if related.owner_of(pod) is None
        ],
    }
    for (code, template), affected in concerns.items():
        if affected:
            warnings.append(Why(template.format(name_list([pod.key for pod in affected])), code))
    if pods and related.budgets is None:
        text = "PodDisruptionBudgets cannot be read; the API server still enforces them."
        warnings.append(Why(text, "objects_unreadable"))
    return warnings


def _exclusions(plan: RebalancePlan) -> list[Why]:
    """Return a warning for each of the commonest reasons to exclude a node, and one for the rest."""
    by_reason: dict[str, list[str]] = {}
    for node, why in plan.closed.items():
        by_reason.setdefault(why, []).append(node)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    if rest := groups[MAX_GROUPS_LISTED:]:
        groups[MAX_GROUPS_LISTED:] = [
            (f"for example: {rest[0][0]}", [node for _, nodes in rest for node in nodes])
        ]
    return [
        Why(f"Excluded as a destination: {name_list(nodes)} ({why}).", "excluded") for why, nodes in groups
    ]
