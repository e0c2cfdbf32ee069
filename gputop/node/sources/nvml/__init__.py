"""The cards, through NVML.

`source` runs in the caller's process and `protocol` in both. All else runs in the child, and keeps its
imports slim.
"""
