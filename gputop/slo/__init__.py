"""Judge the fleet against its targets: utilisation, sessions, OOM kills and scheduling latency."""
