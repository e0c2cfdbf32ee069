"""The cluster exporter's counters of OOM kills and VRAM kills, one of each for every GPU pod."""

from collections import Counter
from collections.abc import Iterable, Mapping

from gputop.model.k8s.objects import Pod
from gputop.node.attribution.counters import LINGER_SECONDS
from gputop_exporter.metrics_writer import MetricsWriter, labels

KINDS = ("oom", "vram")


class KillCounters:
    """A pod's counters start at 0, so that its first kill is an increase. They outlast it for a while.

    Pods are known by their series' labels, which a successor with the same name has too.
    """

    def __init__(self) -> None:
        self._counts = {kind: Counter[str]() for kind in KINDS}
        self._series: dict[str, None] = {}
        self._on_node: dict[str, list[str]] = {}
        self._gone_at: dict[str, float] = {}
        """The series that have no pod now."""

    def count(self, kind: str, namespace: str, pod: str, now: float) -> None:
        series = labels(namespace=namespace, pod=pod)
        self._counts[kind][series] += 1
        if series not in self._series or series in self._gone_at:
            self._series[series] = None
            self._gone_at[series] = now

    def update(self, changed: Mapping[str, Iterable[Pod]], now: float) -> None:
        """Take in the pods of the nodes that have changed, and drop the counters whose time is over."""
        for node in changed:
            self._gone_at |= dict.fromkeys(self._on_node.pop(node, ()), now)
        for node, pods in changed.items():
            if present := [labels(namespace=pod.namespace, pod=pod.name) for pod in pods if pod.wants_gpu]:
                self._on_node[node] = present
            for series in present:
                self._series[series] = None
                self._gone_at.pop(series, None)
        for series in [series for series, at in self._gone_at.items() if now - at > LINGER_SECONDS]:
            del self._gone_at[series], self._series[series]
            for counts in self._counts.values():
                del counts[series]

    def write(self, page: MetricsWriter) -> None:
        for kind, counts in self._counts.items():
            name = f"pod_{kind}_kills_total"
            page.add_zeros(name, [series for series in self._series if series not in counts])
            for series, count in counts.items():
                page.add(name, series, count)
