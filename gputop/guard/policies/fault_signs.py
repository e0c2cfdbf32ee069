"""The faults that a node's reading shows."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from gputop.model.fleet import NodeView
from gputop.model.recovery import recovery_for
from gputop.model.settings import Settings
from gputop.model.snapshot import Gpu, SourceState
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
    xid: int = 0

    def key(self, boot_id: str) -> str:
        """Another XID, or the same fault after a reboot, is a new fault."""
        return f"{self.kind}/{self.uuid}/{self.xid}/{boot_id[:8]}"

    @staticmethod
    def kind_and_uuid(key: str) -> tuple[str, str]:
        kind, _, rest = key.partition("/")
        return kind, rest.partition("/")[0]


def gpu_faults(view: NodeView, settings: Settings, now: float) -> Iterator[Fault]:
    # An exporter with no working source shows all its GPUs as lost.
    can_tell = not _blind_nvml(view)
    for gpu in view.gpus:
        if not gpu.up and can_tell:
            yield Fault("lost", f"{gpu.title} is lost", gpu.uuid, _is_surely_lost(gpu, view))
        if (recovery := recovery_for(gpu.recovery_action)) and recovery.unfit:
            yield Fault("recovery", f"{recovery.message} for {gpu.title}", gpu.uuid)
        for xid in gpu.xids:
            is_recent = xid.last_seen is None or now - xid.last_seen < SUSPECT_SECONDS
            if settings.xids.get(xid.code, xid.kind) == "hardware" and is_recent:
                # dcgm-exporter repeats a GPU's last XID without a time, perhaps for months.
                text = f"{gpu.title} had XID {xid.code}: {xid_meaning(xid.code)}"
                yield Fault("xid", text, gpu.uuid, xid.last_seen is not None, xid.code)


def _is_surely_lost(gpu: Gpu, view: NodeView) -> bool:
    """A container that has lost its access sees every GPU fail. Prometheus does not keep the error."""
    if gpu.error in ACCESS_ERRORS:
        return False
    return view.capabilities.lists_processes or any(other.up and not other.silent for other in view.gpus)


def _blind_nvml(view: NodeView) -> SourceState | None:
    """Return NVML's state if it is down, and no other source reads a GPU."""
    if view.snapshot is None or any(gpu.up and not gpu.silent for gpu in view.gpus):
        return None
    return next((each for each in view.snapshot.sources if each.name == "nvml" and not each.up), None)


def is_driver_down(view: NodeView) -> bool:
    """Whether NVML has stopped answering, and no other source reads a GPU. One that never worked has not."""
    nvml = _blind_nvml(view)
    return nvml is not None and nvml.last_success is not None


def offers_no_slice(view: NodeView) -> bool:
    """The device plugin has its own access to the driver. It also offers none while it restarts."""
    return view.slices is not None and not view.slices.allocatable
