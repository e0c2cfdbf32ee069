"""Number types with a valid range. msgspec checks the range whenever it decodes or converts a field.

Every number in a snapshot has one of these types, so that an impossible value from another process is
never drawn or planned with. `model/validate.py` turns such a value into "unknown".
"""

from typing import Annotated

from msgspec import Meta

MAX_COUNT = 100_000
"""The most slices, sessions and the like. The TUI may draw a mark for each."""
_YEAR = 366 * 86400

UnitRatio = Annotated[float, Meta(ge=0, le=1.001)]
"""From 0 to 1, with some room for rounding."""
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
GpuIndex = Annotated[int, Meta(ge=-1, le=MAX_COUNT)]
"""-1 for a GPU that no source has reported."""
Bytes = Annotated[int, Meta(ge=0, le=2**60)]
FractionalBytes = Annotated[float, Meta(ge=0, le=2**60)]
Celsius = Annotated[float, Meta(ge=-273, le=1000)]
UnixTime = Annotated[float, Meta(ge=0, le=200 * _YEAR)]
Age = Annotated[float, Meta(ge=-_YEAR, le=100 * _YEAR)]
"""In seconds. It is negative when the sender's clock runs ahead."""
Interval = Annotated[float, Meta(ge=0, le=86400)]
"""In seconds."""
NonNegativeInt = Annotated[int, Meta(ge=0, le=2**62)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=2**62)]
