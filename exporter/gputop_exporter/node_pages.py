"""The cluster exporter's samples for each node and its pods, which are kept until either changes."""

from collections.abc import Iterable
from typing import NamedTuple

from gputop.feeds.informer import ClusterInformer
from gputop.model.inventory import is_gpu_node, read_inventory
from gputop.model.k8s.objects import Node, Pod
from gputop_exporter.metrics_writer import MetricsWriter, PagePart
from gputop_exporter.object_metrics import (
    own_taints,
    write_crash_loops,
    write_node_state,
    write_pods,
    write_taints,
)


class _NodePage(NamedTuple):
    """The samples that time does not change, and the objects that the others are about."""

    samples: PagePart
    exited: list[Pod]
    tainted: Node | None


class NodePages:
    """Also remembers the most GPUs that each node has had, since a lost one leaves no other trace."""

    def __init__(self, cluster: ClusterInformer) -> None:
        self.earlier_gpu_counts: dict[str, int] = {}
        """The most GPUs of each node that has fewer now."""
        self._cluster = cluster
        self._most_gpus: dict[str, tuple[str, int]] = {}
        """By name, the node's UID and that count."""
        self._pages: dict[str, _NodePage] = {}
        self._outdated: set[str] = set()

    def update(self, changed: Iterable[str]) -> None:
        for name in changed:
            self._pages.pop(name, None)
            self._outdated.add(name)
            self.earlier_gpu_counts.pop(name, None)
            uid, most = self._most_gpus.pop(name, ("", 0))
            if (node := self._cluster.nodes.get(name)) is None:
                if name not in self._cluster.pods_on:
                    self._outdated.remove(name)
                continue
            count = read_inventory(node).cards or 0
            most = max(count, most if uid == node.uid else 0)
            self._most_gpus[name] = node.uid, most
            if count < most:
                self.earlier_gpu_counts[name] = most

    def write(self, page: MetricsWriter, now: float) -> None:
        scratch = MetricsWriter()
        for name in sorted(self._outdated):
            self._pages[name] = self._page_of(name, scratch, now)
        self._outdated.clear()
        for samples, exited, tainted in self._pages.values():
            page.add_part(samples)
            write_crash_loops(page, exited, now)
            if tainted:
                write_taints(page, tainted, now)

    def _page_of(self, name: str, scratch: MetricsWriter, now: float) -> _NodePage:
        node, pods, tainted = self._cluster.nodes.get(name), self._cluster.pods_of(name), None
        if node and is_gpu_node(node):
            write_node_state(scratch, node, pods, self._most_gpus[name][1])
            if own_taints(node):
                tainted = node
            else:
                write_taints(scratch, node, now)
        exited = write_pods(scratch, pods)
        return _NodePage(scratch.take_part(), exited, tainted)
