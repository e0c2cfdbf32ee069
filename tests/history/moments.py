"""Small made-up fleets at given times, and a recording of them."""

import asyncio

import msgspec

from gputop.history.recording.reader import RecordedPast
from gputop.history.recording.writer import RecordingWriter, Retention
from gputop.history.timeline import EventTracker
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.model.settings import Targets
from gputop.model.snapshot import Gpu, NodeSnapshot, PodUse
from gputop.util.times import stamp
from gputop.util.units import GIB

START = 1_790_000_000


def view(name, at, pods, *, cordoned=False, started=None, **gpu):
    """`pods` has each pod's GiB by its name, and `started` the start of any that came after `START`."""
    uses = [
        PodUse(namespace="ns", name=pod, uid=pod, slice_count=1, memory_used_bytes=int(gib * GIB))
        for pod, gib in pods.items()
    ]
    card = Gpu(
        uuid=f"GPU-{name}",
        sharing="time-slicing",
        pods=tuple(uses),
        memory_total_bytes=24 * GIB,
        memory_used_bytes=sum(use.memory_used_bytes for use in uses),
        **gpu,
    )
    objects = [
        {
            "metadata": {"namespace": "ns", "name": pod, "uid": pod},
            "spec": {"nodeName": name, "containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]},
            "status": {"phase": "Running", "startTime": stamp((started or {}).get(pod, START - 1000))},
        }
        for pod in pods
    ]
    return NodeView(
        name=name,
        node=msgspec.convert({"metadata": {"name": name}, "spec": {"unschedulable": cordoned}}, Node),
        pods=msgspec.convert(objects, tuple[Pod, ...]),
        snapshot=NodeSnapshot(node=name, gpus=(card,)),
        feed="exporter",
        read_at=at,
    )


def moment(at, *views, **more):
    return Fleet(now=at, monotonic=at, nodes=views, **more)


def record(path, moments, **caps):
    writer, tracker = RecordingWriter(str(path), Retention(**caps)), EventTracker()
    try:
        for fleet in moments:
            writer.add(fleet, 10, tracker.observe(fleet))
    finally:
        writer.close()
    return path


def ask(path, method, *arguments):
    past = RecordedPast(str(path), Targets())
    try:
        return asyncio.run(getattr(past, method)(*arguments))
    finally:
        past.close()


def sizes(fleet):
    return {
        view.name: {use.name: use.memory_used_bytes / GIB for use in view.gpus[0].pods}
        for view in fleet.nodes
    }
