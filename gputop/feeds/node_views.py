"""Join the cluster's objects with the board's readings, node by node, redoing only what has changed."""

from gputop.feeds.store import ReadingStore
from gputop.model.fleet import NodeView
from gputop.model.inventory import is_gpu_node
from gputop.model.k8s.objects import Node, Pod
from gputop.model.snapshot import NodeSnapshot


class NodeViews:
    def __init__(self, store: ReadingStore) -> None:
        self._store = store
        self._in_cluster = store.cluster.changes() if store.cluster else set()
        self._gpu: dict[str, NodeView] = {}
        self._other: dict[str, NodeView] = {}
        self._sorted: tuple[tuple[NodeView, ...], tuple[NodeView, ...]] = ((), ())

    def current(self, monotonic: float) -> tuple[tuple[NodeView, ...], tuple[NodeView, ...]]:
        """The GPU nodes and the others, each by name. They are the same tuples while nothing changes."""
        store = self._store
        changed = store.changed | self._in_cluster
        store.changed.clear()
        self._in_cluster.clear()
        changed.update(
            name
            for name, reading in store.readings.items()
            if monotonic > reading.expires_at and name in self._gpu and not self._gpu[name].stale
        )
        for name in changed - {""}:
            self._gpu.pop(name, None)
            self._other.pop(name, None)
            view = self._view(name, monotonic)
            if view.snapshot or (is_gpu_node(view.node) if view.node else view.gpu_pods):
                self._gpu[name] = view
            elif view.node or view.pods:
                self._other[name] = view
        if changed:
            gpu, other = (tuple(views[name] for name in sorted(views)) for views in (self._gpu, self._other))
            self._sorted = gpu, other
        return self._sorted

    def _view(self, name: str, monotonic: float) -> NodeView:
        store, cluster = self._store, self._store.cluster
        node = cluster.nodes.get(name) if cluster else None
        pods = tuple(sorted(cluster.pods_of(name), key=lambda pod: pod.key)) if cluster else ()
        reading = store.readings.get(name)
        judged = (
            reading is not None and cluster is not None and cluster.nodes_complete and cluster.pods_complete
        )
        return NodeView(
            name=name,
            node=node,
            pods=pods,
            pods_complete=cluster is not None and cluster.pods_complete,
            snapshot=reading.snapshot if reading else None,
            feed=reading.feed if reading else "",
            declared_capabilities=reading.capabilities if reading else None,
            read_at=reading.read_at if reading else None,
            stale=reading is not None and monotonic > reading.expires_at,
            foreign=judged and reading is not None and _is_foreign(reading.snapshot, node, pods),
            error=store.errors.get(name, ""),
        )


def _is_foreign(snapshot: NodeSnapshot, node: Node | None, pods: tuple[Pod, ...]) -> bool:
    """Node names repeat from one cluster to the next, and UIDs do not."""
    if node is None:
        return True
    if snapshot.node_uid:
        return snapshot.node_uid != node.uid
    named = snapshot.pod_uids or [use.uid for gpu in snapshot.gpus for use in gpu.pods if use.uid]
    running = [pod for pod in pods if pod.wants_gpu and pod.status.phase == "Running"]
    # A feed that lags behind a node whose pods have all been replaced looks the same, and is no safer.
    return bool(named and running) and not any(pod.uid in named for pod in pods)
