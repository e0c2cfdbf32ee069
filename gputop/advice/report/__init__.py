"""`gputop report`: GPU usage over a past period, read from Prometheus."""
