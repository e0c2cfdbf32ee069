"""See who uses each time-slice of each NVIDIA GPU in Kubernetes."""

__version__ = "0.1.0"
