"""What passes between the source and its child.

The child sends an empty frame when it has started. The source then sends one byte for each reading, and
gets a frame that holds a `Reply`.
"""

import struct

import msgspec

from gputop.model.readings import GpuReading

LENGTH = struct.Struct("!I")


class Reply(msgspec.Struct):
    cards: tuple[GpuReading, ...] = ()
    """A lost card has its index and an empty UUID. The source, which outlives the child, knows its name."""
    failure: str = ""
    """The cause and the remedy. The child ends after it has sent one."""
