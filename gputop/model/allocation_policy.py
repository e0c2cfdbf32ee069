"""How the device plugin chooses among a node's shared GPUs."""

from typing import Literal

AllocationPolicy = Literal["distributed", "packed", "unknown"]
"""`distributed` takes a slice from the GPU with the fewest in use, `packed` from the one with the most."""
