"""Scheduling simulation and the plans for drain, rebalance and enforce. This package does no I/O."""
