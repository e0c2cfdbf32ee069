"""Attribution: divide each GPU's VRAM and time among pods, slices and the host. It has no side effects.

Used VRAM is the pods' plus the host's plus an unattributed rest that is never negative. A value measured for
a whole GPU is never charged to a pod.
"""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from gputop.model.device_ids import Device
from gputop.model.readings import GpuFacts, GpuReading
from gputop.model.settings import Settings
from gputop.model.snapshot import BLIND, Gpu, PodUse, Problem, ProcessUse, SliceUse
from gputop.node.attribution.inputs import NodeInputs
from gputop.node.attribution.layout import GpuLayout, NodeLayout, PodLayout, lay_out, layout_basis
from gputop.node.attribution.merge import merge_gpus
from gputop.node.attribution.pod_usage import summed_usage, total, total_ratio
from gputop.node.attribution.replicas import DeviceReplicas
from gputop.util.units import GIB, MIB

_FACT_NAMES = GpuFacts.__struct_fields__
_fact_values = attrgetter(*_FACT_NAMES)


class Attribution(NamedTuple):
    """A node's GPUs after attribution, at one moment.

    `UsageTracker` adds the values that need a history, such as means and idleness.
    """

    gpus: tuple[Gpu, ...]
    slots: dict[Device, DeviceReplicas]
    """The replicas of each GPU or MIG instance."""
    sampled_seconds: dict[str, float | None]
    problems: tuple[Problem, ...]


def attribute(inputs: NodeInputs, settings: Settings, before: Attribution | None = None) -> Attribution:
    """Divide each GPU's usage among its pods and the host. `before` is the previous result, if any."""
    return attribute_again(inputs, settings, before, None)[0]


def attribute_again(
    inputs: NodeInputs, settings: Settings, before: Attribution | None, layout: NodeLayout | None
) -> tuple[Attribution, NodeLayout]:
    """Like `attribute`, but use an earlier `layout` if it still holds. Also returns the layout used."""
    slots_before, gpus_before = (before.slots, before.gpus) if before else ({}, ())
    readings, silent, problems = merge_gpus(inputs, gpus_before)
    basis = layout_basis(readings, inputs, settings, slots_before, gpus_before)
    if layout is None or layout.basis != basis:
        layout = lay_out(basis)
    gpus = tuple(
        _GpuBuilder(reading, gpu_layout, inputs).gpu(silent=reading.uuid in silent)
        for reading, gpu_layout in zip(readings, layout.gpus, strict=True)
    )
    problems += layout.problems
    if any(gpu.blind for gpu in gpus):
        problems.append(BLIND)
    sampled_seconds = {reading.uuid: reading.sampled_seconds for reading in readings}
    return Attribution(gpus, layout.slots, sampled_seconds, tuple(problems)), layout


def _is_blind(reading: GpuReading, inputs: NodeInputs) -> bool | None:
    """Whether the GPU is in use by processes that we cannot see; None if it has no usable process list.

    Inside a PID namespace, new drivers leave other processes out, and old ones give pids that we cannot find.
    """
    if reading.processes is None or reading.virtualization == "vgpu_host":
        return None
    if reading.processes:
        return not inputs.owners
    # An idle GPU has a little VRAM in use, and much more where reserved memory is counted as used.
    includes_reserved = reading.memory_reserved_bytes is None or reading.virtualization == "vgpu_guest"
    idle_bytes = GIB if includes_reserved else 128 * MIB
    idle_bytes += 64 * MIB * len(reading.instances)
    used = reading.memory_used_bytes
    return used > idle_bytes if used is not None else reading.unlisted_pids > 0


class _GpuBuilder:
    """Builds the attributed `Gpu` from one reading's measurements and the GPU's layout."""

    def __init__(self, reading: GpuReading, layout: GpuLayout, inputs: NodeInputs) -> None:
        self._reading = reading
        self._layout = layout
        self._processes = {(process.pid, process.mig): process for process in reading.processes or ()}
        self._blind = _is_blind(reading, inputs)
        self._processes_visible = (
            reading.processes is not None and not self._blind and reading.virtualization != "vgpu_host"
        )

    def gpu(self, *, silent: bool) -> Gpu:
        reading, layout = self._reading, self._layout
        pods = tuple([self._pod_use(pod) for pod in layout.pods])
        host = self._measured(layout.host)
        host_bytes = total(host, "memory_used_bytes") if self._processes_visible else None
        attributed_bytes = sum([pod.memory_used_bytes or 0 for pod in pods]) + (host_bytes or 0)
        facts = dict(zip(_FACT_NAMES, _fact_values(reading), strict=True))
        if reading.memory_used_bytes is not None:
            # The GPU and its processes are read a moment apart.
            process_bytes = sum([process.memory_used_bytes or 0 for process in reading.processes or ()])
            facts["memory_used_bytes"] = max(reading.memory_used_bytes, attributed_bytes, process_bytes)
        used = facts["memory_used_bytes"]
        return Gpu(
            **facts,
            sharing=layout.sharing,
            silent=silent,
            replicas=sum(layout.slices.values()) or None,
            slices=dict(layout.slices),
            sessions=layout.sessions,
            pods=pods,
            host_memory_bytes=host_bytes,
            unattributed_memory_bytes=None if used is None else used - attributed_bytes,
            host_processes=host,
            unattributed_processes=self._measured(layout.unattributed),
            blind=self._blind,
        )

    def _measured(self, processes: Sequence[ProcessUse]) -> tuple[ProcessUse, ...]:
        """The layout's processes, with this reading's measurements."""
        uses = []
        for use in processes:
            read = self._processes[use.pid, use.mig]
            uses.append(
                replace(
                    use,
                    memory_used_bytes=read.memory_used_bytes,
                    utilization_ratio=read.utilization_ratio,
                    encoder_utilization_ratio=read.encoder_utilization_ratio,
                    decoder_utilization_ratio=read.decoder_utilization_ratio,
                    streams=read.streams,
                )
            )
        return tuple(uses)

    def _pod_use(self, pod: PodLayout) -> PodUse:
        processes = self._measured(pod.use.processes)
        measured = self._processes_visible and (pod.identified or not self._layout.has_unnamed_pod)
        usage = self._measured_usage(processes) if measured else self._reported_usage(pod)
        by_container = measured and "" not in pod.process_containers
        slice_use = self._slice_use(pod, usage, processes if by_container else None)
        return replace(pod.use, slice_use=slice_use, processes=processes, **usage)

    def _reported_usage(self, pod: PodLayout) -> dict[str, Any]:
        """A pod's usage from its vGPUs or from DCGM, for when its processes cannot be measured."""
        ids = set(pod.use.device_ids)
        if vgpus := [vgpu for vgpu in self._reading.vgpus if ids.intersection(vgpu.device_ids)]:
            return summed_usage(self._reading, vgpus)
        dcgm_usage = None if self._processes_visible else pod.claim
        return {
            "memory_used_bytes": dcgm_usage.memory_used_bytes if dcgm_usage else None,
            "utilization_ratio": dcgm_usage.utilization_ratio if dcgm_usage else None,
            "streaming": False if self._reading.has_encoder is False else None,
        }

    def _under_mps(self, processes: Sequence[ProcessUse]) -> bool:
        """Whether MPS hides the processes' utilisation.

        The driver charges the clients' work to their server, so neither has a value of its own.
        """
        return self._layout.mps and any(process.kinds != ("graphics",) for process in processes)

    def _measured_usage(self, processes: Sequence[ProcessUse]) -> dict[str, Any]:
        """A pod's usage, summed over its processes."""
        usage = summed_usage(self._reading, processes)
        if self._under_mps(processes):
            usage["utilization_ratio"] = None
        return usage

    def _slice_use(
        self, pod: PodLayout, usage: Mapping[str, Any], processes: Sequence[ProcessUse] | None
    ) -> tuple[SliceUse, ...]:
        """Split each container's usage evenly over its numbered slices.

        `processes` is None where they cannot be told apart by container, as when a container's status lags.
        The pod's usage is then charged to the only container that holds slices, or is unknown if several do.
        """
        uses = []
        for held in pod.use.slice_use:
            memory, ratio = usage["memory_used_bytes"], usage["utilization_ratio"]
            if processes is None:
                if len(pod.slices_by_container) > 1:
                    memory = ratio = None
            elif pod.process_containers != {held.container}:
                own = [process for process in processes if process.container == held.container]
                memory = total(own, "memory_used_bytes")
                ratio = None if self._under_mps(own) else total_ratio(own, "utilization_ratio")
            slice_count = pod.slices_by_container[held.container]
            uses.append(
                replace(
                    held,
                    memory_used_bytes=None if memory is None else memory / slice_count,
                    utilization_ratio=None if ratio is None else ratio / slice_count,
                )
            )
        return tuple(uses)
