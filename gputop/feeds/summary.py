"""What is said of the fleet as a whole: its feed, its notices, its events and its cluster-wide targets."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop.feeds.informer import unknown_verdict
from gputop.feeds.store import ReadingStore
from gputop.model.fleet import FleetEvent, NodeView
from gputop.model.snapshot import SNAPSHOT_VERSION, ClusterSnapshot, Verdict
from gputop.model.xids import xid_meaning
from gputop.util.text import plural

NEWER = "its exporter is newer than this gputop, so some figures may be missing. Upgrade gputop."

_FAULTS = {
    "application": "application fault",
    "hardware": "hardware fault",
    "warning": "look into it",
    "info": "no action",
}


def describe_feed(nodes: Sequence[NodeView], chosen: Sequence[str]) -> str:
    """Such as `exporters 10/12` or `exporters 3 + dcgm 9/12`."""
    counts = Counter(view.feed for view in nodes if view.snapshot and not view.stale)
    if not counts:
        return f"{chosen[0]} 0/{len(nodes)}" if chosen and chosen[0] else "allocation only"
    names = {"exporter": "exporters"}
    return (
        " + ".join(f"{names.get(feed, feed)} {count}" for feed, count in counts.most_common())
        + f"/{len(nodes)}"
    )


def node_notices(nodes: Sequence[NodeView]) -> Iterator[str]:
    """Each complaint once, however many nodes have it."""
    who: dict[str, list[str]] = {}
    for view in nodes:
        for complaint in _complaints(view):
            who.setdefault(complaint, []).append(view.name)
    for complaint, names in who.items():
        yield f"{names[0] if len(names) == 1 else plural(len(names), 'node')}: {complaint}"


def _complaints(view: NodeView) -> Iterator[str]:
    if view.foreign:
        yield "the readings are not of this cluster's nodes and pods, so no action will use them."
    if view.error and not view.gpus:
        yield f"no readings: {view.error}"
    if view.snapshot and not view.stale:
        yield from (f"{one.name} is down. {one.error}".strip() for one in view.snapshot.sources if not one.up)
        yield from (problem.message for problem in view.snapshot.problems)
        if view.snapshot.version > SNAPSHOT_VERSION:
            yield NEWER


def _remote(store: ReadingStore) -> ClusterSnapshot | None:
    """The cluster role's snapshot, if it is this cluster's."""
    snapshot, cluster = store.cluster_snapshot, store.cluster
    if snapshot is None or cluster is None or not snapshot.node_uids or not cluster.nodes_complete:
        return snapshot
    return snapshot if any(node.uid in snapshot.node_uids for node in cluster.nodes.values()) else None


def cluster_verdicts(store: ReadingStore) -> list[Verdict]:
    """The cluster role's, for its thresholds and its longer memory; our own where there is none."""
    targets = store.settings.targets
    if store.cluster is not None:
        own = list(store.cluster.verdicts())
    else:
        own = [
            unknown_verdict(
                Verdict(name=name, max=target.max, window_seconds=target.window), "there is no cluster"
            )
            for name, target in (("oom", targets.oom), ("scheduling", targets.scheduling))
        ]
    remote = _remote(store)
    theirs = {verdict.name: verdict for verdict in remote.targets} if remote else {}
    return [_better(verdict, theirs.get(verdict.name)) for verdict in own]


def _better(own: Verdict, theirs: Verdict | None) -> Verdict:
    if theirs is None:
        return own
    alike = (own.max, own.window_seconds) == (theirs.max, theirs.window_seconds)
    if alike and (own.covered_seconds > theirs.covered_seconds or (own.state == "missed" != theirs.state)):
        return own
    return (
        theirs if theirs.offenders or theirs.state != "missed" else replace(theirs, offenders=own.offenders)
    )


def fleet_events(store: ReadingStore, nodes: Sequence[NodeView], wall: float) -> Iterator[FleetEvent]:
    remote = _remote(store)
    for kill in {
        *(store.cluster.oom.kills(wall) if store.cluster else ()),
        *(remote.oom_kills if remote else ()),
    }:
        yield FleetEvent(
            at=kill.at,
            kind="oom",
            subject=f"{kill.namespace}/{kill.pod}",
            message=f"container {kill.container} was OOM killed (host memory, not VRAM)",
            node=kill.node,
            serious=True,
        )
    for view in nodes:
        for gpu in view.last_gpus:
            for xid in gpu.xids:
                times = f", {xid.count} times" if (xid.count or 0) > 1 else ""
                sharers = ", ".join(use.key for use in gpu.pods) or "no known pod"
                yield FleetEvent(
                    at=xid.last_seen,
                    kind="xid",
                    subject=f"{view.name} {gpu.title}",
                    message=(
                        f"XID {xid.code}{times}: {xid_meaning(xid.code)} ({_FAULTS[xid.kind]}). On it: "
                        f"{sharers}"
                    ),
                    node=view.name,
                    card=gpu.uuid,
                    serious=xid.kind == "hardware",
                )
