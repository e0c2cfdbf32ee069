"""The guard's decisions, as functions from the fleet to plans. No I/O."""
