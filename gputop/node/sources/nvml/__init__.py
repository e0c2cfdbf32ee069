"""Read the GPUs through NVML, in a child process.

`source` and `worker` run in the caller's process, and `protocol` in both. Everything else runs in the child,
and keeps its imports light.
"""
