"""The NVIDIA device plugin: finding its installs, validating its config and planning config changes."""
