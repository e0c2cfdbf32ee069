"""The rules of a rebalance, and the fleet as its moves leave it. `spread` and `pack` choose the moves."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Literal, NamedTuple

from gputop.model.fleet import Fleet
from gputop.model.inventory import driver_changing
from gputop.model.k8s.objects import Pod
from gputop.model.k8s.pod_dependencies import PodDependencies
from gputop.model.k8s.selector import parse_selector
from gputop.model.settings import Settings
from gputop.plan.eviction_filters import eviction_blockers, steering_blockers
from gputop.plan.fit import Placement, shape_of
from gputop.plan.gpu_allocation import GpuDemand, shares_memory
from gputop.plan.pending_pods import TOO_MANY, PendingQueue
from gputop.plan.rebalance.options import RebalanceOptions
from gputop.plan.rebalance.pressure import ByLoad, BySlices, GpuPressure
from gputop.plan.simulated_node import SimulatedNode
from gputop.plan.topology import label_obstacles
from gputop.plan.why import Why
from gputop.util.units import percent

MIN_GAIN = 0.05
"""The least fall in pressure that is worth a move."""
MAX_EFFORT = 500_000
"""The limit on the search, counted in quick checks of a node. A full check costs `_FULL_CHECK_COST`."""
_FULL_CHECK_COST = 20
_SMALL_FLEET = 50
_ROUNDING = 1e-8


class Move(NamedTuple):
    """One planned move of a pod to the node `target`."""

    pod: Pod
    source: GpuPressure
    """The GPU that the pod leaves, as it is before the move."""
    target: str
    demand: GpuDemand


class _Candidate(NamedTuple):
    """A possible destination, summarised for a quick check by the fullest GPU that a pod may get there."""

    pressure: float
    node: str
    used: float
    usable: float
    room_bytes: float


class RebalanceState:
    """The search state of a rebalance: a simulated cluster in which moves are applied and undone."""

    def __init__(
        self,
        fleet: Fleet,
        related: PodDependencies,
        settings: Settings,
        options: RebalanceOptions,
        *,
        expected: Mapping[str, GpuDemand] | None = None,
        only: Collection[str] | None = None,
        closed: Collection[str] = (),
    ) -> None:
        """`expected` is what each replacement pod will use, and `only` the pods that may move, by uid."""
        self.options = options
        self.limit = options.max_pressure
        self.gauge = BySlices(settings) if options.by == "slices" else ByLoad(settings)
        self.placement = Placement(fleet, related)
        self.moves: list[Move] = []
        self.closed = dict.fromkeys(closed, "has no current reading, or is being changed")
        """The nodes that are excluded as destinations, each with the reason."""
        self.levels: dict[str, list[GpuPressure]] = {}
        """The pressure of each GPU, for each node in the rebalance."""
        self._only = only
        self._effort = 0
        self._blockers: dict[str, str] = {}
        self._demands: dict[str, GpuDemand] = {}
        self._candidates: dict[str, _Candidate] = {}
        self._candidate_order: list[_Candidate] | None = None
        self._touched: set[str] = set()
        self._misfits: dict[Hashable, set[str]] = {}
        selector = parse_selector(options.selector)
        for view in fleet.nodes:
            if view.node is not None and selector.matches(view.labels):
                self._add_node(self.placement.hosts[view.name], expected or {})
        # A move must not count on preemption, so Pending pods of every priority come first.
        self._pending = PendingQueue(self.placement, fleet.unbound)
        self._pending.schedule()
        self.before = dict(self.levels)
        self.sources = sorted(options.sources.split(",")) if options.sources else list(self.levels)

    def demand(self, pod: Pod) -> GpuDemand:
        """Return what the pod was measured to use."""
        if pod.uid not in self._demands:
            self._demands[pod.uid] = self.placement.demand(pod)
        return self._demands[pod.uid]

    def holders(self, level: GpuPressure) -> list[Pod]:
        """Return the pods that use a GPU and have not been moved off it."""
        return self.gauge.holders(self.placement.hosts[level.node], level)

    def received(self, node: str) -> bool:
        """Whether the node is the destination of an applied move."""
        return any(move.target == node for move in self.moves)

    def blockers(self, pod: Pod) -> str:
        """Return why the pod cannot move to any destination, or an empty string if it may move."""
        if pod.uid not in self._blockers:
            self._blockers[pod.uid] = "; ".join(self._reasons_to_stay(pod))
        return self._blockers[pod.uid]

    def why_retaken(self, pod: Pod) -> Why | Literal[""]:
        """Return why the slice that the pod frees would not stay free, or an empty string if it would."""
        if found := self._pending.taker_of(pod):
            taker, certain = found
            return Why(
                f"the Pending pod {taker.key} {'would' if certain else 'may'} take its slice", "pending_pod"
            )
        return Why(TOO_MANY, "search_limit") if self._pending.cut_short else ""

    def ceiling(self, source: GpuPressure) -> float:
        """Return the highest pressure that a destination may reach for a pod from `source`.

        The spread strategy exceeds the limit only to lower a higher peak.
        """
        if self.options.strategy == "pack" or not source.above_limit(self.limit):
            return self.limit
        gained = source.pressure - MIN_GAIN + _ROUNDING
        return max(gained, self.limit) if source.excess_sessions else gained

    def check_destination(self, pod: Pod, node: str, source: GpuPressure) -> float | str:
        """Return the worst pressure on the node with the pod added, or a string that says why not."""
        if why := self.closed.get(node):
            return why
        if node not in self.levels:
            return "is outside this rebalance"
        host, demand = self.placement.hosts[node], self.demand(pod)
        fit = self.placement.fit(pod, node, demand)
        doubts = [doubt for doubt in fit.doubts if doubt.by_scheduler or self.options.by == "load"]
        if fit.obstacles or doubts:
            if fit.schedulable is not True and node not in self._touched:
                self._misfits_of(pod).add(node)
            return fit.obstacles[0].message if fit.obstacles else f"cannot tell: {doubts[0].message}"
        if why := self._encoder_limit_obstacle(host, demand):
            return why
        reached = self.gauge.after(host, demand)
        only_contended = source.cause == "compute" and source.used <= self.limit * source.usable
        for level in reached:
            if level.excess_sessions:
                return f"would have {level.sessions} sessions"
            if level.shared and level.pressure > self.ceiling(source):
                return f"would be at {percent(level.pressure)}"
            # A pod that was starved of GPU time will use more than its measured share once it can.
            if only_contended and level.utilization_ratio > self.limit:
                return f"would be {percent(level.utilization_ratio)} busy"
        return max((level.pressure for level in reached if level.shared), default=0)

    def destinations(self, pod: Pod, source: GpuPressure) -> Iterator[tuple[float, str]]:
        """Yield (pressure, node) for each valid destination: lowest pressure first, or highest for pack."""
        if self.exhausted:
            return
        demand, ceiling = self.demand(pod), self.ceiling(source)
        new = self.placement.replacement(pod).pod
        weight, misfits, touched = self.gauge.weight(demand), self._misfits_of(pod), self._touched
        for pressure, node, used, usable, room in self._sorted_candidates():
            if used + weight > ceiling * usable + _ROUNDING or demand.card_memory_bytes > room:
                continue
            if (node in misfits and node not in touched) or pressure > ceiling or node == source.node:
                continue
            self._effort += 1
            if self.placement.hosts[node].fails_quick_check(new):
                if node not in touched:
                    misfits.add(node)
                continue
            self._effort += _FULL_CHECK_COST
            if not isinstance(result := self.check_destination(pod, node, source), str):
                yield result, node

    @property
    def exhausted(self) -> bool:
        """Whether the search has reached its effort limit.

        Without one, thousands of pods that each fit nowhere, for different reasons, would hang the preview.
        """
        return self._effort > MAX_EFFORT * (1 + len(self.moves) / 5)

    def why_no_destination(self, pod: Pod, source: GpuPressure) -> Why:
        """Explain why the pod has no destination, with the reasons of the most promising nodes."""
        if self.exhausted:
            return Why("the search was cut short; narrow it with -l or -n", "search_limit")
        if len(self.levels) <= _SMALL_FLEET:
            hosts = self.placement.hosts
            others = sorted(self.levels, key=lambda node: any(label_obstacles(pod, hosts[node].node)))
            others = [node for node in others if node != source.node][:3]
        else:
            others = [
                candidate.node for candidate in self._sorted_candidates()[:2] if candidate.node != source.node
            ][:1]
        reasons = ((node, self.check_destination(pod, node, source)) for node in others)
        details = "; ".join(f"{node}: {why}" for node, why in reasons if isinstance(why, str))
        text = f"no node can take it ({details})" if details else "no other node can take it"
        return Why(text, "no_destination")

    def relieved(self, pod: Pod, source: GpuPressure) -> GpuPressure:
        """Return the source GPU as it would be without the pod."""
        undo = self.placement.checkpoint(source.node)
        self.placement.remove(pod)
        levels = self.gauge.levels(self.placement.hosts[source.node])
        undo()
        return next(level for level in levels if level.gpu == source.gpu)

    def apply(self, pod: Pod, source: GpuPressure, target: str) -> Callable[[], None]:
        """Apply a move, and return a function that undoes it. Undo moves in reverse order."""
        restore = self.placement.checkpoint(source.node, target)
        self.placement.remove(pod)
        self.placement.add(pod, target, self.demand(pod))
        self.moves.append(Move(pod, source, target, self.demand(pod)))
        self._touched.update((source.node, target))
        self._measure(source.node, target)

        def undo() -> None:
            restore()
            self.moves.pop()
            self._measure(source.node, target)

        return undo

    def close(self, node: str, why: str) -> None:
        """Exclude a node as a destination. An earlier reason is kept."""
        self.closed.setdefault(node, why)
        self._measure(node)

    def _add_node(self, host: SimulatedNode, expected: Mapping[str, GpuDemand]) -> None:
        """Add a node to the rebalance, and exclude it as a destination if it is unsuitable."""
        name = host.view.name
        for pod in host.view.gpu_pods:
            if pod.terminating:
                self.placement.remove(pod)
                self.closed[name] = f"{pod.key} is still Terminating"
            elif pod.uid in expected:
                self.placement.expect(pod, expected[pod.uid])
        if self.options.by == "load" and not host.view.gpus:
            self.closed[name] = "has stale readings" if host.view.stale else "has no readings"
        elif (traits := host.view.inventory.sharing.traits).reserves_memory:
            self.closed[name] = f"is managed by {traits.managed_by}, which reserves its VRAM"
        elif driver_changing(host.node):
            self.closed[name] = "is changing its driver"
        elif host.suspect:
            self.closed[name] = host.suspect
        elif self.options.by == "load" and (what := why_unmeasurable(host)):
            self.closed[name] = f"has {what}, which only --by slices plans for"
        self._measure(name)

    def _measure(self, *nodes: str) -> None:
        """Recompute the nodes' pressures and their entries among the candidate destinations."""
        for node in nodes:
            host = self.placement.hosts[node]
            self.levels[node] = self.gauge.levels(host)
            self._candidates.pop(node, None)
            entries = [] if node in self.closed else self.gauge.entries(host)
            if not entries or any(
                level.shared and level.sessions >= level.most_sessions for level in entries
            ):
                continue
            room = host.cards.room_bytes()
            if shared := [level for level in entries if level.shared]:
                worst = max(shared, key=lambda level: level.pressure)
                self._candidates[node] = _Candidate(worst.pressure, node, worst.used, worst.usable, room)
            else:
                self._candidates[node] = _Candidate(0, node, 0, math.inf, room)
        self._candidate_order = None

    def _sorted_candidates(self) -> list[_Candidate]:
        if self._candidate_order is None:
            self._candidate_order = sorted(self._candidates.values(), reverse=self.options.strategy == "pack")
        return self._candidate_order

    def _misfits_of(self, pod: Pod) -> set[str]:
        """Return the cached set of nodes that pods with the same requests and constraints do not fit.

        It is valid only for nodes that no move has touched.
        """
        pod, size_doubt = self.placement.replacement(pod)
        if size_doubt or self.placement.depends_on_others(pod):
            return set()
        return self._misfits.setdefault(shape_of(pod), set())

    def _encoder_limit_obstacle(self, host: SimulatedNode, demand: GpuDemand) -> str:
        view = host.view
        if not demand.encoder_sessions or view.snapshot is None:
            return ""
        incoming = sum(move.demand.encoder_sessions for move in self.moves if move.target == view.name)
        sessions = sum(gpu.encoder_sessions or 0 for gpu in view.gpus) + incoming + demand.encoder_sessions
        limit = view.snapshot.encoder_session_limit
        return f"would exceed its limit of {limit} encoder sessions" if limit and sessions > limit else ""

    def _reasons_to_stay(self, pod: Pod) -> list[str]:
        options, fleet = self.options, self.placement.fleet
        if options.namespace and pod.namespace != options.namespace:
            return [f"is outside namespace {options.namespace}"]
        if self._only is not None and pod.uid not in self._only:
            return ["was not among the preview's moves"]
        reasons = eviction_blockers(
            pod,
            fleet.by_name[pod.spec.node_name],
            self.placement.related,
            fleet.now,
            include_streaming=options.include_streaming,
            delete_emptydir_data=options.delete_emptydir_data,
        )
        reasons += steering_blockers(pod)
        if pod.claims_gpu and fleet.by_name[pod.spec.node_name].allocates_gpu_to(pod):
            reasons.append("gets its GPU through DRA")
        elif pod.gpu_fraction:
            reasons.append("has a fraction of a GPU")
        elif not pod.gpu_requests:
            reasons.append("holds no slice")
        elif options.by == "load" and not shares_memory(pod):
            reasons.append("is on a MIG instance, which shares no load")
        elif options.by == "load" and self.demand(pod).memory_bytes is None:
            reasons.append("its VRAM is not measured (--by slices needs no measurement)")
        if size_doubt := self.placement.replacement(pod).doubt:
            reasons.append(f"its replacement's size is unknown: {size_doubt}")
        if not pod.ready:
            reasons.append("is not Ready")
        return reasons


def why_unmeasurable(host: SimulatedNode) -> str:
    """Return what the node's GPUs have that leaves no pressure to plan by; empty for ordinary GPUs."""
    if host.only_instances:
        return "MIG instances"
    gpus = host.view.gpus
    return "unified memory" if gpus and all(gpu.unified_memory for gpu in gpus) else ""


def is_worth_moving(source: GpuPressure, relieved: GpuPressure) -> bool:
    return source.pressure - relieved.pressure >= MIN_GAIN - _ROUNDING
