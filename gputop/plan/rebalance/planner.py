"""The rebalance planner: the full plan for the preview, and the next move during a run."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gputop.model.fleet import Fleet
from gputop.model.k8s.objects import Node, Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.settings import Settings
from gputop.plan.fit import shape_of
from gputop.plan.gpu_allocation import GpuDemand
from gputop.plan.preconditions import require_complete_view
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.pack import close_empty_nodes, gpu_pods_on, pack, why_not_emptied
from gputop.plan.rebalance.pressure import GpuPressure
from gputop.plan.rebalance.spread import overloaded, spread, why_move_is_useless
from gputop.plan.rebalance.state import Move, RebalanceState, why_unmeasurable
from gputop.plan.topology import label_obstacles
from gputop.plan.why import Why
from gputop.util.errors import GputopError, InputError
from gputop.util.text import excerpt, suggestion


class RebalancePlan(NamedTuple):
    """A rebalance plan: the moves, each GPU before and after, and why the other pods stay."""

    moves: tuple[Move, ...]
    cards: tuple[tuple[GpuPressure, GpuPressure], ...]
    """Each GPU's pressure before the moves, and its worst case after them."""
    over: tuple[GpuPressure, ...]
    """The GPUs that the spread strategy leaves over a limit."""
    held: tuple[tuple[Pod, Why], ...]
    """The pods that cannot move, each with the reason."""
    closed: Mapping[str, str]
    """The nodes that are excluded as destinations, each with the reason."""

    @property
    def stuck(self) -> bool:
        """Whether a GPU is over a limit and no pod can move."""
        return bool(self.over) and not self.moves


def plan_rebalance(
    fleet: Fleet,
    related: PodDependencies,
    settings: Settings,
    options: RebalanceOptions,
    only: Collection[str] | None = None,
    closed: Collection[str] = (),
) -> RebalancePlan:
    """Plan a rebalance. Raise GputopError if the fleet does not give enough to plan with.

    `only` has the uids of the pods that may move, if not all may. No pod moves to a node in `closed`.
    """
    require_complete_view(fleet, "rebalance", readings=options.by == "load")
    state = RebalanceState(fleet, related, settings, options, only=only, closed=closed)
    if not state.levels:
        narrowed = f" matches {options.selector}" if options.selector else " was found"
        raise GputopError(f"No GPU node{narrowed}, so there is nothing to rebalance.")
    for name in state.sources:
        if name not in state.levels:
            raise InputError(
                f"{excerpt(name)} is not a GPU node in this rebalance.{suggestion(name, state.levels)}"
            )
    if options.by == "load" and not any(state.levels.values()):
        kinds = {why_unmeasurable(state.placement.hosts[name]) for name in state.levels}
        if all(kinds):
            raise GputopError(
                f"Every GPU has {' or '.join(sorted(kinds))}. Plan on slice counts with --by slices."
            )
        raise GputopError(
            "No GPU has a current VRAM reading. Check the feed, or plan on slice counts with --by slices."
        )
    return _plan(state)


def next_move(state: RebalanceState, remaining: Sequence[Move]) -> Move | None:
    """Return the next of the `remaining` moves if all are still valid, else the first of a new plan.

    `state` must have no moves applied. It is modified: the moves that are checked or planned stay applied.
    """
    packing = state.options.strategy == "pack"
    if packing:
        close_empty_nodes(state)
    undos = []
    for move in remaining:
        if (found := _still_valid(state, move)) is None:
            break
        undos.append(state.apply(*found, move.target))
    else:
        if not (packing and any(gpu_pods_on(state, move.source.node) for move in remaining)):
            return state.moves[0] if state.moves else None
    while undos:
        undos.pop()()
    return next(iter(_plan(state).moves), None)


def expected_demands(done: Sequence[tuple[Move, Pod]]) -> dict[str, GpuDemand]:
    """Return what each replacement pod is expected to use, by its uid."""
    return {replacement.uid: move.demand._replace(uid=replacement.uid) for move, replacement in done}


def _still_valid(state: RebalanceState, move: Move) -> tuple[Pod, GpuPressure] | None:
    """Return the move's pod and source GPU as they are in `state`, or None if the move is invalid."""
    source = next(
        (level for level in state.levels.get(move.source.node, ()) if level.gpu == move.source.gpu), None
    )
    pod = state.placement.hosts[source.node].pods.get(move.pod.uid) if source else None
    if source is None or pod is None or state.blockers(pod):
        return None
    if state.options.strategy == "spread" and why_move_is_useless(state, pod, source):
        return None
    if state.options.strategy == "pack" and why_not_emptied(state, pod):
        return None
    return None if isinstance(state.check_destination(pod, move.target, source), str) else (pod, source)


def _plan(state: RebalanceState) -> RebalancePlan:
    closed = dict(state.closed)
    if state.options.strategy == "pack":
        over, held = [], pack(state)
    else:
        spread(state)
        over = overloaded(state)
        by_uid = {
            pod.uid: (pod, _why_pod_stays(state, pod, gpu)) for gpu in over for pod in state.holders(gpu)
        }
        held = list(by_uid.values())
    nodes = _relevant_nodes(state)
    gpus = (pair for node in nodes for pair in zip(state.before[node], state.levels[node], strict=True))
    closed = {node: closed[node] for node in nodes if node in closed}
    return RebalancePlan(tuple(state.moves), tuple(gpus), tuple(over), tuple(held), closed)


def _relevant_nodes(state: RebalanceState) -> list[str]:
    """Return the nodes that the preview speaks of. With --sources, those and where their pods could run."""
    if not state.options.sources:
        return list(state.before)
    hosts = state.placement.hosts
    pods = {shape_of(pod, gpus_only=True): pod for name in state.sources for pod in hosts[name].view.gpu_pods}
    involved = {*state.sources, *(move.target for move in state.moves)}

    def could_run(pod: Pod, node: Node) -> bool:
        return pod.gpu_requests.keys() <= node.capacity.keys() and not any(label_obstacles(pod, node))

    return [
        name
        for name in state.before
        if name in involved or any(could_run(pod, hosts[name].node) for pod in pods.values())
    ]


def _why_pod_stays(state: RebalanceState, pod: Pod, source: GpuPressure) -> Why:
    if why := state.blockers(pod):
        return Why(why, "blocked")
    if len(state.moves) >= state.options.max_moves:
        return Why(f"the plan has reached its limit (--max-moves {state.options.max_moves})", "max_moves")
    return why_move_is_useless(state, pod, source) or state.why_no_destination(pod, source)
