"""The guard: it runs its policies unattended, within limits that are kept in the cluster."""
