"""The choices of `gputop install`: functions from the facts of a cluster to chart values, with reasons."""
