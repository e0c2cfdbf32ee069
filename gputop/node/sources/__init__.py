"""Read one node's raw data: NVML, dcgm-exporter, the kubelet, /proc and the API server."""
