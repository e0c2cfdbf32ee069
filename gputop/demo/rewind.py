"""The simulated fleet's objects and readings as a function of a time before the demo's start."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace as copy_with

import msgspec

from gputop.demo import manifests, night
from gputop.demo.cluster import DemoCluster, SimulatedPod
from gputop.demo.night import Night
from gputop.demo.scenario import (
    MACHINES,
    OOM_KILL_AGE_SECONDS,
    PAST_SECONDS,
    WORKLOADS,
    XID_AGE_SECONDS,
    Machine,
)
from gputop.demo.simulation import LONGEST_GAP_SECONDS, WARM_UP_SECONDS, as_served
from gputop.demo.sources import read_machine
from gputop.kube.in_memory_server import Json
from gputop.model.k8s.cordon import CORDON_ANNOTATION
from gputop.model.k8s.objects import Node, Pod
from gputop.model.settings import Settings
from gputop.model.snapshot import NodeSnapshot
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.clock import StoppedClock
from gputop.util.patches import merge_patch


class Rewind:
    """The fleet in the `PAST_SECONDS` before the Unix time `end`, at which the demo starts."""

    def __init__(self, settings: Settings, end: float) -> None:
        self.start, self.end = end - PAST_SECONDS, end
        self._settings = settings
        self._cluster = DemoCluster(end, StoppedClock(end))
        self._nodes = {node["metadata"]["name"]: node for node in self._cluster.objects("Node")}

    def nights(self) -> list[Night]:
        """Return the nights whose incident is at least partly in this past."""
        nights = {Night.nearest(at) for at in (self.start, (self.start + self.end) / 2, self.end)}
        return sorted(each for each in nights if each.period[0] < self.end and each.period[1] > self.start)

    def _fault(self, machine: Machine, at: float) -> tuple[Machine, float]:
        """Return the machine with the XID that its exporter knows at that time, and the XID's time."""
        if machine.name == night.NODE:
            tonight = Night.nearest(at)
            is_known = tonight.xid_at <= at < tonight.outage[0]
            return machine._replace(xid=night.XID if is_known else 0), tonight.xid_at
        xid_at = self.end - XID_AGE_SECONDS
        return machine if at >= xid_at else machine._replace(xid=0), xid_at

    def node(self, machine: Machine, at: float) -> Node:
        manifest = self._nodes[machine.name]
        if machine.xid:
            manifest = manifest | {"status": manifests.node_manifest(self._fault(machine, at)[0])["status"]}
        if machine.name == night.NODE and (cordon := Night.nearest(at).cordon_at(at)):
            annotations = {CORDON_ANNOTATION: cordon.encode()}
            manifest = merge_patch(
                manifest, {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True}}
            )
        return msgspec.convert(manifest, Node)

    def pods(self, node: str, at: float) -> list[SimulatedPod]:
        """Return the pods on a node. An empty name gives the Pending pods."""
        pods = [
            self._as_it_was(simulated, at)
            for simulated in self._cluster.on(node)
            if (simulated.started or self.end - simulated.workload.pending_seconds) <= at
        ]
        return pods + (Night.nearest(at).pods_at(at) if node == night.NODE else [])

    def _as_it_was(self, simulated: SimulatedPod, at: float) -> SimulatedPod:
        """Take back the exits that were yet to come."""
        uid, started = simulated.pod.uid, simulated.started
        status: Json | None = None
        if simulated.workload.oom_killed and at < self.end - OOM_KILL_AGE_SECONDS:
            status = manifests.running_status(uid, started, None)
        elif simulated.workload.needs_all_its_vram:
            every = manifests.CRASH_EVERY_SECONDS
            seen_at = self.end - every * math.ceil((self.end - manifests.CRASH_AGE_SECONDS - at) / every)
            has_crashed = seen_at - manifests.CRASH_AGE_SECONDS > started
            status = (
                manifests.crash_loop_status(uid, started, seen_at)
                if has_crashed
                else manifests.running_status(uid, started, None)
            )
        if status is None:
            return simulated
        return copy_with(simulated, pod=msgspec.convert(simulated.manifest | {"status": status}, Pod))

    def snapshots(
        self, machine: Machine, times: Iterable[float], longest_gap: float = LONGEST_GAP_SECONDS
    ) -> Iterator[NodeSnapshot | None]:
        """Run a machine's exporter through ascending times. Yield None where it has no reading.

        After more than `longest_gap`, it is first run through the minutes before, as at the demo's start.
        """
        tracker, previous = UsageTracker(machine.name, self._settings), -math.inf
        for at in times:
            outage = Night.nearest(at).outage if machine.name == night.NODE else (0, 0)
            if (
                machine.mode == "passthrough"
                or outage[0] <= at < outage[1]
                or not self.start <= at <= self.end
            ):
                yield None
                continue
            earlier: set[float] = set()
            if at - previous > longest_gap or previous < outage[1] <= at:
                tracker = UsageTracker(machine.name, self._settings)
                earlier = {at - ago for ago in WARM_UP_SECONDS if ago and not at - ago < outage[1] <= at}
            faulty, xid_at = self._fault(machine, at)
            if faulty.xid and (earlier or previous < xid_at) and xid_at < at:
                earlier.add(xid_at)  # The exporter notes who is there when it sees the XID.
            for before in sorted(earlier):
                self._account(tracker, machine, before, longest_gap)
            previous = at
            yield as_served(self._account(tracker, machine, at, longest_gap), at)

    def _account(self, tracker: UsageTracker, machine: Machine, at: float, gap: float) -> NodeSnapshot:
        faulty, xid_at = self._fault(machine, at)
        node, pods = self.node(machine, at), self.pods(machine.name, at)
        inputs = read_machine(faulty, node, pods, at, gap, xid_at)
        return tracker.account(inputs, at, at, gap)


def troubled_machines() -> list[Machine]:
    """Return the machines on which something happens shortly before the start."""
    names = {
        node
        for workload in WORKLOADS
        if workload.budget or workload.oom_killed or workload.needs_all_its_vram
        for node, _ in workload.placed
    }
    return [machine for machine in MACHINES if machine.xid or machine.name in names]
