"""The messages between `NvmlSource` and its child process.

The child sends an empty frame when it has started. The source then sends one byte for each reading, and
gets a frame that holds a `Reply`.
"""

import struct

import msgspec

from gputop.model.readings import GpuReading

LENGTH = struct.Struct("!I")
DEADLINE_SECONDS = 10.0
HANGS = "Calls to the GPU hang. Look for XID errors in the kernel log, then reset it or reboot the node."
"""The error of a GPU that does not answer while the others do."""
NO_LIBRARY = (
    "No NVIDIA driver found: libnvidia-ml.so.1 cannot be loaded. Install the driver; in a container, "
    "use the NVIDIA runtime with NVIDIA_VISIBLE_DEVICES=all."
)
WRONG_LIBRARY = (
    "The NVML library and the NVIDIA kernel module differ in version, as after a driver upgrade. "
    "Recreate this container, or reboot the node."
)


class Reply(msgspec.Struct):
    """The child's answer to one request: the GPUs' readings, or a failure."""

    cards: tuple[GpuReading, ...] = ()
    """A lost GPU has its index and an empty UUID. The source, which outlives the child, knows its UUID."""
    failure: str = ""
    """The cause and the fix. The child exits after it has sent one."""
