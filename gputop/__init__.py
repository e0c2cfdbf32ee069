"""See who uses each time-slice of each NVIDIA GPU in Kubernetes."""

from gputop import _compat

__version__ = "0.1.0"

_compat.install()
