"""The fleet at past times: from Prometheus, from a recording, and as a timeline of events."""
