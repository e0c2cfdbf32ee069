"""The limits on how many pods one run may remove."""

from collections import Counter
from collections.abc import Iterable

from gputop.model.base import Record
from gputop.model.k8s.objects import Pod


class Caps(Record, frozen=True, kw_only=True):
    """The most pods that one run may evict or delete. None is no limit."""

    max_evictions: int | None = None
    max_evictions_per_node: int | None = None
    max_evictions_per_namespace: int | None = None


NO_CAPS = Caps()


class CapTracker:
    """A count of the pods that a run removes, checked against its caps."""

    def __init__(self, caps: Caps, removed: Iterable[Pod] = ()) -> None:
        self._caps = caps
        self._by_node: Counter[str] = Counter()
        self._by_namespace: Counter[str] = Counter()
        for pod in removed:
            self._count(pod)

    def spend(self, pod: Pod) -> str:
        """Count the pod and return an empty string, or else return the cap that it would exceed."""
        caps, node = self._caps, pod.spec.node_name
        for limit, count, flag, where in (
            (caps.max_evictions, self._by_namespace.total(), "", ""),
            (caps.max_evictions_per_node, self._by_node[node] if node else -1, "-per-node", f" on {node}"),
            (
                caps.max_evictions_per_namespace,
                self._by_namespace[pod.namespace],
                "-per-namespace",
                f" in {pod.namespace}",
            ),
        ):
            if limit is not None and count >= limit:
                return f"would exceed --max-evictions{flag}={limit}{where}"
        self._count(pod)
        return ""

    def _count(self, pod: Pod) -> None:
        self._by_node[pod.spec.node_name] += 1
        self._by_namespace[pod.namespace] += 1
