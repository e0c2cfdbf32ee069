"""Kubernetes objects, with only the fields that gputop reads."""
