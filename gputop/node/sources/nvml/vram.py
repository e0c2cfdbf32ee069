"""Read the VRAM of a GPU or a MIG instance."""

from typing import NamedTuple

import pynvml

from gputop.node.sources.nvml.calls import NvmlCalls


class MemoryInfo(NamedTuple):
    """VRAM in bytes, or the reason why it is unknown: the call failed, or lacked permission."""

    used: int | None = None
    total: int | None = None
    reserved: int | None = None
    failed: bool = False
    refused: bool = False


def read_memory(calls: NvmlCalls) -> MemoryInfo:
    """Read used, total and reserved VRAM.

    Drivers before 510 count reserved memory as used, and do not say how large it is.
    """
    failures = calls.failures
    info = calls.get("nvmlDeviceGetMemoryInfo", pynvml.nvmlMemory_v2)
    reserved = info.reserved if info else None
    # After a transient failure, the older call would make used VRAM jump by the reserved memory.
    if not info and calls.failures == failures:
        info = calls.get("nvmlDeviceGetMemoryInfo", None)
    if not info or not 0 < info.total < 2**63:
        return MemoryInfo(failed=calls.failures > failures, refused=calls.refused("nvmlDeviceGetMemoryInfo"))
    used, total = info.used, info.total
    return MemoryInfo(used if used <= total else None, total, reserved if (reserved or 0) < total else None)
