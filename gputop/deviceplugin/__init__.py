"""The NVIDIA device plugin: its config, and how it is installed."""
