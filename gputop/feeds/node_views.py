"""Join the cluster's nodes and pods with the stored readings, node by node."""

from collections.abc import Iterator

from gputop.feeds.crashing_pods import with_crashing_pods_not_idle
from gputop.feeds.store import ReadingStore
from gputop.feeds.summary import is_noteworthy
from gputop.model.fleet import NodeView
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.objects import Node, Pod
from gputop.model.snapshot import NodeSnapshot


class NodeViews:
    """A cache of each node's `NodeView`, which rebuilds only the views of nodes that have changed."""

    def __init__(self, store: ReadingStore) -> None:
        self._store = store
        self._changed_in_cluster = store.cluster.changes() if store.cluster else set()
        self._gpu_views: dict[str, NodeView] = {}
        self._other_views: dict[str, NodeView] = {}
        self._outdated: set[str] = set()
        self._sorted: tuple[tuple[NodeView, ...], tuple[NodeView, ...]] | None = None
        self._noteworthy: dict[str, NodeView] = {}

    @property
    def noteworthy(self) -> list[NodeView]:
        """The few GPU nodes that have a notice or an XID, by name."""
        return [self._noteworthy[name] for name in sorted(self._noteworthy)]

    def current(self, monotonic: float) -> tuple[tuple[NodeView, ...], tuple[NodeView, ...]]:
        """Return the GPU nodes and the other nodes, each sorted by name.

        The same tuple objects are returned for as long as nothing changes.
        """
        for _ in self.rebuilding(monotonic):
            pass
        if self._sorted is None:
            self._gpu_views, self._other_views = _by_name(self._gpu_views), _by_name(self._other_views)
            self._sorted = tuple(self._gpu_views.values()), tuple(self._other_views.values())
        return self._sorted

    def rebuilding(self, monotonic: float) -> Iterator[NodeView]:
        """Rebuild the view of each node that has changed so far, and yield it."""
        for changed in (self._store.changed, self._changed_in_cluster, self._store.newly_expired(monotonic)):
            self._outdated |= changed
            changed.clear()
        self._outdated.discard("")
        while self._outdated:
            view = self._view(self._outdated.pop(), monotonic)
            if earlier := self._gpu_views.get(view.name):
                view.reuse(earlier)
            self._put(view)
            yield view

    def _put(self, view: NodeView) -> None:
        has_gpus = bool(view.snapshot or (is_gpu_node(view.node) if view.node else view.gpu_pods))
        for views, belongs in (
            (self._gpu_views, has_gpus),
            (self._other_views, not has_gpus and bool(view.node or view.pods)),
            (self._noteworthy, has_gpus and is_noteworthy(view)),
        ):
            if belongs:
                views[view.name] = view
            else:
                views.pop(view.name, None)
        self._sorted = None

    def _view(self, name: str, monotonic: float) -> NodeView:
        store, cluster = self._store, self._store.cluster
        node = cluster.nodes.get(name) if cluster else None
        pods = tuple(sorted(cluster.pods_of(name), key=lambda pod: pod.key)) if cluster else ()
        reading = store.readings.get(name)
        snapshot = reading.snapshot if reading else None
        if snapshot and cluster:
            snapshot = with_crashing_pods_not_idle(snapshot, pods, cluster.clock.time())
        can_compare = (
            reading is not None and cluster is not None and cluster.nodes_complete and cluster.pods_complete
        )
        return NodeView(
            name=name,
            node=node,
            pods=pods,
            pods_complete=cluster is not None and cluster.pods_complete,
            snapshot=snapshot,
            feed=reading.feed if reading else "",
            declared_capabilities=reading.capabilities if reading else None,
            read_at=reading.read_at if reading else None,
            stale=reading is not None and monotonic > reading.expires_at,
            foreign=can_compare and reading is not None and _is_foreign(reading.snapshot, node, pods),
            error=store.errors.get(name, ""),
        )


def _by_name(views: dict[str, NodeView]) -> dict[str, NodeView]:
    """Return the views in the order of their names. Mostly they are in it already."""
    names = sorted(views)
    return views if names == list(views) else {name: views[name] for name in names}


def _is_foreign(snapshot: NodeSnapshot, node: Node | None, pods: tuple[Pod, ...]) -> bool:
    """True if the snapshot seems to come from another cluster.

    It compares UIDs, because node names can repeat from one cluster to the next.
    """
    if node is None:
        return True
    if snapshot.node_uid:
        return snapshot.node_uid != node.uid
    snapshot_uids = snapshot.pod_uids or [use.uid for gpu in snapshot.gpus for use in gpu.pods if use.uid]
    running = [pod for pod in pods if pod.wants_gpu and pod.status.phase == "Running"]
    # A lagging feed looks the same if all the node's pods were replaced, and is just as unsafe to act on.
    return bool(snapshot_uids and running) and not any(pod.uid in snapshot_uids for pod in pods)
