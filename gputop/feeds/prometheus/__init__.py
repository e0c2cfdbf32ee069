"""Read current and past GPU metrics from Prometheus."""
