"""The performer that only reports. It remembers what it would have done, so that it says each thing once."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from gputop.actions.results import Reason, RunResult, StepResult
from gputop.guard.policies.state import GuardState
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.cordon import CORDON_ANNOTATION, GUARD_RUN, CordonRecord, guard_fault
from gputop.model.k8s.objects import Node
from gputop.model.k8s.scheduling import Taint
from gputop.plan.steps import Operation, Plan
from gputop.util.units import HOUR

_REASONS: dict[Operation, Reason] = {
    "taint": "tainted",
    "untaint": "untainted",
    "cordon": "cordoned",
    "uncordon": "uncordoned",
    "evict": "evicted",
    "move": "moved",
    "suspend": "suspended",
    "stop": "stopped",
    "warn": "warned",
}


class Pretending:
    """A `Performer` that writes nothing. The readings stay as they are: no pod really leaves."""

    is_real = False

    def __init__(self) -> None:
        self.state = GuardState()
        self._now = self._breaker_closed_at = 0.0
        self._taints: dict[str, tuple[Taint, ...]] = {}
        self._cordons: dict[str, CordonRecord | None] = {}
        self._views: dict[str, tuple[NodeView, NodeView]] = {}
        """Each changed node's real view, and the pretended one."""

    def see(self, fleet: Fleet) -> Fleet:
        self._now = fleet.now
        if not self.state.breaker:
            self._breaker_closed_at = fleet.now
        elif fleet.now - self._breaker_closed_at >= HOUR:  # Nobody can reset this one.
            self.state = replace(self.state, breaker="")
        changed = {*self._taints, *self._cordons, *(removal.node for removal in self.state.removals)}
        if not changed:
            self._views = {}
            return fleet
        cached, self._views = self._views, {}
        for view in fleet.nodes:
            if view.name in changed:
                known = cached.get(view.name)
                self._views[view.name] = known if known and known[0] is view else (view, self._pretend(view))
        if fleet.nodes:
            self._taints = {name: each for name, each in self._taints.items() if name in self._views}
            self._cordons = {name: each for name, each in self._cordons.items() if name in self._views}
        nodes = tuple(self._views[view.name][1] if view.name in changed else view for view in fleet.nodes)
        return replace(fleet, nodes=nodes)

    async def update(self, change: Callable[[GuardState], GuardState]) -> None:
        self.state = change(self.state)

    async def run(self, plan: Plan) -> RunResult:
        for step in plan.todo:
            name = step.target.name
            if step.operation in ("taint", "untaint"):
                self._taints[name] = step.taints
            elif step.operation == "cordon":
                fault = getattr(plan.options, "fault", None)
                self._cordons[name] = CordonRecord("", self._time, str(step.why), GUARD_RUN, fault=fault)
            elif step.operation == "uncordon":
                self._cordons[name] = None
        self._views = {}
        return RunResult(tuple(StepResult(s.operation, s.target, _REASONS[s.operation]) for s in plan.todo))

    @property
    def _time(self) -> datetime:
        return datetime.fromtimestamp(self._now, UTC)

    def _pretend(self, view: NodeView) -> NodeView:
        removed = {removal.uid for removal in self.state.removals}
        pods = tuple(
            replace(pod, metadata=replace(pod.metadata, deletion_timestamp=self._time))
            if pod.uid in removed
            else pod
            for pod in view.pods
        )
        return replace(view, node=view.node and self._pretend_node(view.node), pods=pods)

    def _pretend_node(self, node: Node) -> Node:
        spec, meta = node.spec, node.metadata
        if node.name in self._taints:
            others = (taint for taint in spec.taints if not taint.is_guards)
            spec = replace(spec, taints=(*others, *self._taints[node.name]))
        if (record := self._cordons.get(node.name)) is not None:
            annotations = meta.annotations | {CORDON_ANNOTATION: record.encode()}
            spec, meta = (
                replace(spec, unschedulable=True),
                replace(meta, annotations=annotations, managed_fields=()),
            )
        elif node.name in self._cordons and guard_fault(node):
            spec = replace(spec, unschedulable=False)
        return replace(node, spec=spec, metadata=meta)
