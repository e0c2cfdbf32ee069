"""The memory of a card or a MIG instance."""

from typing import NamedTuple

import pynvml

from gputop.node.sources.nvml.calls import NvmlCalls


class MemoryInfo(NamedTuple):
    used: int | None = None
    total: int | None = None
    reserved: int | None = None
    failed: bool = False
    refused: bool = False


def read_memory(calls: NvmlCalls) -> MemoryInfo:
    """Drivers before 510 count their reserve as used, and do not say how large it is."""
    failures = calls.failures
    found = calls.get("nvmlDeviceGetMemoryInfo", pynvml.nvmlMemory_v2)
    reserved = found.reserved if found else None
    # After a passing failure, the older call would make used memory jump by the reserve.
    if not found and calls.failures == failures:
        found = calls.get("nvmlDeviceGetMemoryInfo", None)
    if not found or not 0 < found.total < 2**63:
        return MemoryInfo(failed=calls.failures > failures, refused=calls.refused("nvmlDeviceGetMemoryInfo"))
    used, total = found.used, found.total
    return MemoryInfo(used if used <= total else None, total, reserved if (reserved or 0) < total else None)
