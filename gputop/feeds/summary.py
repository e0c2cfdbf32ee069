"""Fleet-wide summaries: the feed description, notices, events and the verdicts on cluster targets."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gputop.feeds.informer import unknown_verdict
from gputop.feeds.store import ReadingStore
from gputop.model.fleet import FleetEvent, NodeView
from gputop.model.fleet_events import kill_event, xid_events
from gputop.model.snapshot import SNAPSHOT_VERSION, ClusterSnapshot, Verdict
from gputop.util.text import plural

NEWER = "its exporter is newer than this gputop, so some metrics may be missing. Upgrade gputop."


def describe_feed(nodes: Sequence[NodeView], chosen: Sequence[str]) -> str:
    """Say how many nodes each feed covers, such as `exporters 10/12` or `exporters 3 + dcgm 9/12`."""
    counts = Counter(view.feed for view in nodes if view.snapshot and not view.stale)
    if not counts:
        return f"{chosen[0]} 0/{len(nodes)}" if chosen and chosen[0] else "allocation only"
    names = {"exporter": "exporters"}
    return (
        " + ".join(f"{names.get(feed, feed)} {count}" for feed, count in counts.most_common())
        + f"/{len(nodes)}"
    )


def node_notices(nodes: Sequence[NodeView]) -> Iterator[str]:
    """Yield one notice for each distinct problem, with the node's name or the number of nodes affected."""
    nodes_by_problem: dict[str, list[str]] = {}
    for view in nodes:
        for problem in _node_problems(view):
            nodes_by_problem.setdefault(problem, []).append(view.name)
    for problem, names in nodes_by_problem.items():
        yield f"{names[0] if len(names) == 1 else plural(len(names), 'node')}: {problem}"


def is_noteworthy(view: NodeView) -> bool:
    """Whether `node_notices` or `fleet_events` has anything to say of the node."""
    return any(gpu.xids for gpu in view.last_gpus) or next(_node_problems(view), None) is not None


def _node_problems(view: NodeView) -> Iterator[str]:
    if view.foreign:
        yield "the readings do not match this cluster's nodes and pods, so no action will use them."
    if view.error and not view.gpus:
        yield f"no readings: {view.error}"
    if view.snapshot and not view.stale:
        yield from (
            f"{source.name} is down. {source.error}".strip()
            for source in view.snapshot.sources
            if not source.up
        )
        yield from (problem.message for problem in view.snapshot.problems)
        if view.snapshot.version > SNAPSHOT_VERSION:
            yield NEWER


def cluster_exporter_snapshot(store: ReadingStore) -> ClusterSnapshot | None:
    """Return the cluster exporter's snapshot, unless it comes from another cluster."""
    snapshot, cluster = store.cluster_snapshot, store.cluster
    if snapshot is None or cluster is None or not snapshot.node_uids or not cluster.nodes_complete:
        return snapshot
    return snapshot if any(node.uid in snapshot.node_uids for node in cluster.nodes.values()) else None


def cluster_verdicts(store: ReadingStore) -> list[Verdict]:
    """Return the verdicts for the OOM kill and scheduling targets.

    The cluster exporter's are preferred, for its thresholds and its longer history. The informer's are used
    where there are none.
    """
    targets = store.settings.targets
    if store.cluster is not None:
        local_verdicts = list(store.cluster.verdicts())
    else:
        local_verdicts = [
            unknown_verdict(
                Verdict(name=name, max=target.max, window_seconds=target.window), "there is no cluster"
            )
            for name, target in (("oom", targets.oom), ("scheduling", targets.scheduling))
        ]
    remote = cluster_exporter_snapshot(store)
    remote_verdicts = {verdict.name: verdict for verdict in remote.targets} if remote else {}
    return [_choose_verdict(verdict, remote_verdicts.get(verdict.name)) for verdict in local_verdicts]


def _choose_verdict(local: Verdict, remote: Verdict | None) -> Verdict:
    """Choose between the informer's verdict and the cluster exporter's.

    The informer's wins only if it judges the same target, and either covers more time or alone saw a miss.
    """
    if remote is None:
        return local
    same_target = (local.max, local.window_seconds) == (remote.max, remote.window_seconds)
    only_local_missed = local.state == "missed" and remote.state != "missed"
    if same_target and (local.covered_seconds > remote.covered_seconds or only_local_missed):
        return local
    if remote.state == "missed" and not remote.offenders:
        return replace(remote, offenders=local.offenders)
    return remote


def fleet_events(store: ReadingStore, nodes: Sequence[NodeView], wall: float) -> Iterator[FleetEvent]:
    """Yield an event for each OOM kill, last VRAM kill and XID. `wall` is the current Unix time."""
    remote = cluster_exporter_snapshot(store)
    for kill in {
        *(store.cluster.oom.kills(wall) if store.cluster else ()),
        *(remote.oom_kills if remote else ()),
    }:
        yield kill_event(kill, for_vram=False)
    vram_kills = (
        *(store.cluster.vram.kills(wall) if store.cluster else ()),
        *(remote.vram_kills if remote else ()),
    )
    oldest_first = sorted(vram_kills, key=lambda kill: kill.at)
    for kill in {(kill.namespace, kill.pod, kill.container): kill for kill in oldest_first}.values():
        yield kill_event(kill, for_vram=True)
    for view in nodes:
        yield from xid_events(view, wall)
