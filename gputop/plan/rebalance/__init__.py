"""Plan a rebalance: which pods to move, and to which nodes."""
