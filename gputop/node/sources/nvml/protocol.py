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
SILENT = (
    "The GPU does not answer. If the kernel log has XID errors, reset it; "
    "if not, this container may have lost access to it, and must be recreated."
)
FORBIDDEN = "This process may not open the GPU. Give its container NVIDIA_VISIBLE_DEVICES=all."
ACCESS_ERRORS = (SILENT, FORBIDDEN)
"""The errors that may lie with the exporter's container, while the GPU works for everyone else."""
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
