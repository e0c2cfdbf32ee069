"""The meaning and class of each XID, the NVIDIA driver's error code."""

from collections.abc import Mapping
from typing import Literal

XidClass = Literal["info", "application", "warning", "hardware"]
"""`application`: tell the pod's owner. `warning`: look into it. `hardware`: drain, then reset the GPU."""

_KNOWN: dict[int, tuple[XidClass, str]] = {
    8: ("application", "the GPU stopped processing"),
    11: ("application", "bad command stream"),
    13: ("application", "graphics engine exception"),
    25: ("application", "bad command stream"),
    31: ("application", "memory page fault"),
    32: ("application", "bad command stream"),
    43: ("info", "a channel was stopped"),
    45: ("info", "clean-up after another error"),
    46: ("hardware", "the GPU timed out"),
    48: ("hardware", "double-bit ECC error"),
    54: ("warning", "auxiliary power is not connected"),
    62: ("hardware", "microcontroller halted"),
    63: ("info", "a memory row was remapped"),
    64: ("hardware", "row remapping failed"),
    68: ("warning", "video decoder exception"),
    69: ("application", "graphics engine class error"),
    74: ("hardware", "NVLink error"),
    78: ("warning", "a vGPU failed to start"),
    79: ("hardware", "the GPU fell off the bus"),
    92: ("info", "many single-bit ECC errors"),
    94: ("warning", "contained memory error"),
    95: ("hardware", "uncontained memory error"),
    109: ("hardware", "context switch timed out"),
    110: ("hardware", "security fault"),
    119: ("hardware", "GSP firmware timed out"),
    120: ("hardware", "GSP firmware error"),
    136: ("hardware", "link training failed"),
    140: ("hardware", "unrecovered ECC error"),
    142: ("warning", "video encoder exception"),
    143: ("hardware", "the GPU failed to initialise"),
    **dict.fromkeys(range(144, 151), ("hardware", "NVLink error")),
    154: ("info", "the recovery action changed"),
    155: ("hardware", "NVLink software fault"),
    156: ("hardware", "a resource was retired"),
    158: ("hardware", "fatal timeout"),
}
_UNLISTED: tuple[XidClass, str] = ("warning", "not in gputop's table")


def xid_class(code: int, overrides: Mapping[int, XidClass]) -> XidClass:
    """Return an XID's class, from the `xids` setting if it is there, or else from gputop's table."""
    return overrides.get(code) or _KNOWN.get(code, _UNLISTED)[0]


def xid_meaning(code: int) -> str:
    return _KNOWN.get(code, _UNLISTED)[1]
