"""The faults that a node's reading shows."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputop.model.fleet import NodeView
from gputop.model.recovery import recovery_for
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu
from gputop.model.xids import xid_meaning
from gputop.node.attribution.usage_tracker import SUSPECT_SECONDS
from gputop.node.sources.nvml.protocol import ACCESS_ERRORS


class Fault(NamedTuple):
    """One hardware fault of a GPU, or the failure of a node's driver."""

    kind: Literal["lost", "recovery", "xid", "driver"]
    text: str
    uuid: str = ""
    """Empty for the driver."""
    is_certain: bool = True
    """False if the pods may well be running as ever: it is worth a cordon, but not their eviction."""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.uuid}"


def gpu_faults(view: NodeView, settings: Settings, now: float) -> Iterator[Fault]:
    for gpu in view.gpus:
        if not gpu.up:
            yield Fault("lost", f"{gpu.title} is lost", gpu.uuid, _is_surely_lost(gpu, view))
        if (recovery := recovery_for(gpu.recovery_action)) and recovery.unfit:
            yield Fault("recovery", f"{recovery.message} for {gpu.title}", gpu.uuid)
        for xid in gpu.xids:
            is_recent = xid.last_seen is None or now - xid.last_seen < SUSPECT_SECONDS
            if settings.xids.get(xid.code, xid.kind) == "hardware" and is_recent:
                # dcgm-exporter repeats a GPU's last XID without a time, perhaps for months.
                text = f"{gpu.title} had XID {xid.code}: {xid_meaning(xid.code)}"
                yield Fault("xid", text, gpu.uuid, xid.last_seen is not None)


def _is_surely_lost(gpu: Gpu, view: NodeView) -> bool:
    """A container that has lost its access sees every GPU fail. Prometheus does not keep the error."""
    if gpu.error in ACCESS_ERRORS:
        return False
    return view.capabilities.lists_processes or any(other.up and not other.silent for other in view.gpus)


def is_driver_down(view: NodeView) -> bool:
    """Whether NVML has stopped answering, and no other source reads a GPU. One that never worked has not."""
    sources = view.snapshot.sources if view.snapshot else ()
    has_stopped = any(source.name == "nvml" and source.last_success and not source.up for source in sources)
    return has_stopped and not any(gpu.up and not gpu.silent for gpu in view.gpus)


def driver_fault(view: NodeView) -> Fault:
    """It is certain once the device plugin, which has its own access to the driver, offers no slice."""
    is_confirmed = view.slices is not None and view.slices.capacity > 0 and not view.slices.allocatable
    return Fault("driver", "its driver has stopped answering", is_certain=is_confirmed)
