"""The instances of a card in MIG mode."""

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
    instances: tuple[MigInstance, ...]
    listing: Listing | None
    activity: GpmActivity
    """Of the whole card: each instance weighs as its share of the compute slices."""
    refused: bool


class _Device(NamedTuple):
    calls: NvmlCalls
    uuid: str
    instance: int
    profile: str
    slices: int | None


class MigReader:
    def __init__(self, card: NvmlCalls, *, monitored: bool) -> None:
        self._card = card
        self._monitored = monitored
        self._devices: dict[tuple[str, int], _Device] = {}
        self._monitors: dict[tuple[int, tuple[str, ...]], GpmReader] = {}

    def read(self) -> MigLayout:
        failures = self._card.failures
        slots = self._card.get("nvmlDeviceGetMaxMigDeviceCount") or 0
        found = [self._device(slot) for slot in range(min(slots, 64))]
        self._devices = {(device.uuid, device.instance): device for device in found if device}
        refused = self._card.refused("nvmlDeviceGetMigDeviceHandleByIndex")
        complete = self._card.failures == failures and not refused
        groups: dict[int, list[_Device]] = {}
        for device in self._devices.values():
            groups.setdefault(device.instance, []).append(device)

        listing: Listing = {}
        instances, weighted = [], []
        monitors, self._monitors = self._monitors, {}
        for instance, devices in sorted(groups.items()):
            uuids = tuple(device.uuid for device in devices)
            if self._monitored:
                monitor = monitors.pop((instance, uuids), None) or GpmReader(self._card, instance)
                self._monitors[instance, uuids] = monitor
            activity = monitor.read() if self._monitored else GpmActivity()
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
        return MigLayout(tuple(instances), listing if complete else None, _whole(weighted, slots), refused)

    def close(self) -> None:
        for monitor in self._monitors.values():
            monitor.close()

    def _device(self, slot: int) -> _Device | None:
        # Handles go stale and are reused when the card is laid out anew, so each reading asks again.
        handle = self._card.get("nvmlDeviceGetMigDeviceHandleByIndex", slot)
        if not handle:
            return None
        calls = NvmlCalls(handle)
        uuid, instance = calls.get("nvmlDeviceGetUUID"), calls.get("nvmlDeviceGetGpuInstanceId")
        if not uuid or instance is None:
            self._card.failures += 1
            return None
        if device := self._devices.get((uuid, instance)):
            device.calls.subject = (handle,)
        else:
            named = _PROFILE.search(calls.get("nvmlDeviceGetName") or "")
            attributes = calls.get("nvmlDeviceGetAttributes")
            slices = attributes.gpuInstanceSliceCount if attributes else None
            device = _Device(calls, printable(uuid), instance, printable(named[1]) if named else "", slices)
        device.calls.begin_reading()
        return device


def _whole(parts: list[tuple[GpmActivity, int | None]], slots: int) -> GpmActivity:
    sizes = [size for _, size in parts if size]
    if not parts or len(sizes) < len(parts):
        return GpmActivity()
    return GpmActivity(
        *(
            None
            if None in ratios
            else sum(ratio * size for ratio, size in zip(ratios, sizes, strict=True)) / max(slots, sum(sizes))
            for ratios in zip(*(activity for activity, _ in parts), strict=True)
        )
    )
