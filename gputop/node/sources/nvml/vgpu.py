"""Read the vGPUs that are active on a vGPU host."""

import ctypes
from functools import cache

import pynvml

from gputop.model.readings import Vgpu
from gputop.node.sources.nvml.calls import NvmlCalls
from gputop.util.text import printable


def read_vgpus(card: NvmlCalls) -> tuple[Vgpu, ...]:
    library = NvmlCalls()
    vgpus = []
    for instance in card.get("nvmlDeviceGetActiveVgpus") or ():
        # The kubelet knows a vGPU by its mediated device, whose UUID is not the instance's own.
        uuid = library.get("nvmlVgpuInstanceGetMdevUUID", instance)
        uuid = uuid or library.get("nvmlVgpuInstanceGetUUID", instance)
        kind = library.get("nvmlVgpuInstanceGetType", instance)
        if uuid and kind is not None:  # else it has just been shut down
            vgpus.append(
                Vgpu(
                    uuid=printable(uuid),
                    profile=printable(library.get("nvmlVgpuTypeGetName", kind) or ""),
                    memory_used_bytes=_used_bytes(instance),
                    memory_total_bytes=library.get("nvmlVgpuTypeGetFramebufferSize", kind),
                )
            )
    return tuple(vgpus)


def _used_bytes(instance: int) -> int | None:
    # The binding reads this 64-bit value into 32 bits, so that it wraps at 4 GiB.
    function = getattr(_library(), "nvmlVgpuInstanceGetFbUsage", None)
    used = ctypes.c_ulonglong()
    if function is None or function(ctypes.c_uint(instance), ctypes.byref(used)) != pynvml.NVML_SUCCESS:
        return None
    return used.value


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libnvidia-ml.so.1")
