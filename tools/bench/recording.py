"""The size of a recording of an hour of 100 nodes and 1,000 pods, and the time to open a moment of it.

Every node has a new reading in every frame, in which every load, frame rate and sensor has changed at random.
A pod is replaced every 8 seconds. The readings go through the real attribution code.
"""

import asyncio
import random
import statistics
import time
from dataclasses import replace as copy_with

import msgspec
from msgspec.structs import replace

from gputop.history.recording.reader import RecordedPast
from gputop.history.recording.recorder import frame_seconds
from gputop.history.recording.writer import RecordingWriter, Retention
from gputop.history.timeline import EventTracker
from gputop.model.feed_capabilities import EXPORTER
from gputop.model.fleet import Fleet, NodeView
from gputop.model.k8s.objects import Node, Pod
from gputop.model.readings import EncoderSession
from gputop.model.settings import Settings
from gputop.model.snapshot import SourceState
from gputop.node.attribution.usage_tracker import UsageTracker
from gputop.util.units import MIB
from tests.lab.exporter import BIN
from tools.bench import fleet
from tools.bench.measure import command_seconds, report, seconds

NODES = 100
HOUR = 3600


class NoisyNode:
    def __init__(self, number, chance):
        self.number, self.chance, self.joules = number, chance, 0
        self.node = msgspec.convert(fleet.node(number), Node)
        self.tracker = UsageTracker(self.node.name, Settings())
        self.places = list(range(fleet.PODS_A_NODE))
        self.replace_a_pod()

    def replace_a_pod(self):
        self.places = [*self.places[1:], self.places[-1] + 1]
        self.pods = tuple(msgspec.convert(fleet.pod(self.number, place), Pod) for place in self.places)
        self.inputs = fleet.readings([pod.name for pod in self.pods], 2)

    def _process(self, process):
        chance = self.chance
        stream = EncoderSession(fps=chance.randint(50, 60), latency_seconds=chance.randint(3000, 6000) / 1e6)
        return replace(
            process,
            memory_used_bytes=(1500 + 2 * chance.randrange(20)) * MIB,
            utilization_ratio=chance.uniform(0.02, 0.19),
            encoder_utilization_ratio=chance.uniform(0.02, 0.12),
            streams=(stream,),
        )

    def _gpu(self, gpu):
        processes = tuple(map(self._process, gpu.processes))
        return replace(
            gpu,
            processes=processes,
            memory_used_bytes=sum(process.memory_used_bytes for process in processes),
            utilization_ratio=round(sum(process.utilization_ratio for process in processes), 2),
            encoder_utilization_ratio=round(sum(each.encoder_utilization_ratio for each in processes), 2),
            memory_activity_ratio=self.chance.randrange(60) / 100,
            temperature_celsius=self.chance.randint(58, 64),
            power_watts=self.chance.randint(90_000, 140_000) / 1000,
            energy_joules=self.joules,
            encoder_fps=self.chance.randint(50, 60),
            encoder_latency_seconds=self.chance.randint(3000, 6000) / 1e6,
        )

    def view_at(self, at):
        self.joules += self.chance.randint(360_000, 560_000) / 1000
        inputs = copy_with(self.inputs, nvml=list(map(self._gpu, self.inputs.nvml)))
        sources = tuple(
            SourceState(
                name=name,
                up=True,
                last_success=at - self.chance.random(),
                duration_seconds=self.chance.random() / 100,
            )
            for name in ("nvml", "kubelet", "kubernetes")
        )
        snapshot = replace(self.tracker.account(inputs, at, at), sources=sources)
        read_at = at - self.chance.random()
        return NodeView(
            name=self.node.name,
            node=self.node,
            pods=self.pods,
            snapshot=snapshot,
            feed="exporter",
            declared_capabilities=EXPORTER,
            read_at=read_at,
        )


def run(folder):
    chance, path, start = random.Random(1), str(folder / "hour.gputop"), time.time() - HOUR
    nodes = [NoisyNode(number, chance) for number in range(NODES)]
    writer, tracker, at, writes = RecordingWriter(path, Retention()), EventTracker(), start, []
    while at < start + HOUR:
        if len(writes) % 2:
            chance.choice(nodes).replace_a_pod()
        moment = Fleet(now=at, monotonic=at, nodes=tuple(node.view_at(at) for node in nodes))
        step = frame_seconds(moment, Settings().interval)
        writes.append(
            seconds(lambda moment=moment, step=step: writer.add(moment, 3 * step, tracker.observe(moment)))
        )
        at += step
    writer.close()
    report(f"size, {len(writes)} frames", (folder / "hour.gputop").stat().st_size / 1e6, "MB", most=50)
    report("writing a frame, median", statistics.median(writes) * 1000, "ms")
    report("writing a frame, slowest", max(writes) * 1000, "ms", most=1000)

    def open_moment(at):
        past = RecordedPast(path, Settings().targets)
        assert (
            sum(len(gpu.pods) for view in asyncio.run(past.fleet_at(at)).nodes for gpu in view.gpus) == 1000
        )
        past.close()

    times = [start + chance.random() * (HOUR - 5) for _ in range(30)]
    report(
        "opening a moment, slowest of 30",
        max(seconds(lambda at=at: open_moment(at)) for at in times),
        "s",
        most=1,
    )
    command = [BIN / "gputop", "status", "--replay", path, "--at", "21m", "-o", "json"]
    report("the whole of `status --replay -o json`", command_seconds(command), "s", most=1)
