"""Read the instances of a GPU in MIG mode."""

import re
from typing import NamedTuple

from gputop.model.readings import MigInstance
from gputop.node.sources.nvml.calls import NvmlCalls
from gputop.node.sources.nvml.gpm import GpmActivity, GpmReader
from gputop.node.sources.nvml.processes import Listing, list_processes
from gputop.node.sources.nvml.vram import read_memory
from gputop.util.text import printable

# A compute instance of a 3g.40gb is named "... MIG 1c.3g.40gb".
_PROFILE = re.compile(r"MIG (?:\d+c\.)?(\S+)")


class MigLayout(NamedTuple):
    """One reading of a GPU's MIG instances and their processes."""

    instances: tuple[MigInstance, ...]
    listing: Listing | None
    activity: GpmActivity
    """The whole GPU's activity. Each instance is weighted by its share of the compute slices."""
    refused: bool
    """Whether a call lacked permission."""


class _MigDevice(NamedTuple):
    """One MIG device: a compute instance within a GPU instance."""

    calls: NvmlCalls
    uuid: str
    instance: int
    profile: str
    slices: int | None


class MigReader:
    """Reads the MIG instances of one GPU, following changes to their layout."""

    def __init__(self, card: NvmlCalls, *, monitored: bool) -> None:
        self._gpu = card
        self._monitored = monitored
        self._devices: dict[tuple[str, int], _MigDevice] = {}
        self._monitors: dict[tuple[int, tuple[str, ...]], GpmReader] = {}

    def read(self) -> MigLayout:
        failures = self._gpu.failures
        max_devices = self._gpu.get("nvmlDeviceGetMaxMigDeviceCount") or 0
        found = [self._device(index) for index in range(min(max_devices, 64))]
        self._devices = {(device.uuid, device.instance): device for device in found if device}
        refused = self._gpu.refused("nvmlDeviceGetMigDeviceHandleByIndex")
        complete = self._gpu.failures == failures and not refused
        groups: dict[int, list[_MigDevice]] = {}
        for device in self._devices.values():
            groups.setdefault(device.instance, []).append(device)

        listing: Listing = {}
        instances, weighted = [], []
        monitors, self._monitors = self._monitors, {}
        for instance, devices in sorted(groups.items()):
            uuids = tuple(device.uuid for device in devices)
            if self._monitored:
                monitor = monitors.pop((instance, uuids), None) or GpmReader(self._gpu, instance)
                self._monitors[instance, uuids] = monitor
                activity = monitor.read()
            else:
                activity = GpmActivity()
            memory = read_memory(devices[0].calls)
            refused |= memory.refused
            for device in devices:
                complete &= list_processes(device.calls, memory.total, listing, instance)
            weighted.append((activity, devices[0].slices))
            instances.append(
                MigInstance(
                    id=instance,
                    uuids=uuids,
                    profile=devices[0].profile,
                    memory_used_bytes=memory.used,
                    memory_total_bytes=memory.total,
                    activity_ratio=activity.engine,
                )
            )
        for monitor in monitors.values():
            monitor.close()
        return MigLayout(
            tuple(instances), listing if complete else None, _gpu_activity(weighted, max_devices), refused
        )

    def close(self) -> None:
        for monitor in self._monitors.values():
            monitor.close()

    def _device(self, index: int) -> _MigDevice | None:
        # Handles go stale and are reused when MIG is reconfigured, so each reading asks again.
        handle = self._gpu.get("nvmlDeviceGetMigDeviceHandleByIndex", index)
        if not handle:
            return None
        calls = NvmlCalls(handle)
        uuid, instance = calls.get("nvmlDeviceGetUUID"), calls.get("nvmlDeviceGetGpuInstanceId")
        if not uuid or instance is None:
            self._gpu.failures += 1
            return None
        if device := self._devices.get((uuid, instance)):
            device.calls.subject = (handle,)
        else:
            profile = _PROFILE.search(calls.get("nvmlDeviceGetName") or "")
            attributes = calls.get("nvmlDeviceGetAttributes")
            slices = attributes.gpuInstanceSliceCount if attributes else None
            device = _MigDevice(
                calls, printable(uuid), instance, printable(profile[1]) if profile else "", slices
            )
        device.calls.begin_reading()
        return device


def _gpu_activity(parts: list[tuple[GpmActivity, int | None]], max_devices: int) -> GpmActivity:
    """The whole GPU's activity: that of its instances, weighted by their compute slices."""
    sizes = [size for _, size in parts if size]
    if not parts or len(sizes) < len(parts):
        return GpmActivity()
    total_slices = max(max_devices, sum(sizes))
    means: list[float | None] = []
    for ratios in zip(*(activity for activity, _ in parts), strict=True):
        if None in ratios:
            means.append(None)
        else:
            means.append(sum(ratio * size for ratio, size in zip(ratios, sizes, strict=True)) / total_slices)
    return GpmActivity(*means)
