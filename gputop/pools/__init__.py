"""Pools as code: the wanted state of groups of nodes, how the cluster differs, and how to get there."""
