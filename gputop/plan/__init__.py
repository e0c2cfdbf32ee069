"""Decisions: does a pod fit, and plans for drain, rebalance and enforce. No I/O."""
