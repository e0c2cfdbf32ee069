"""Keep a live Fleet from the cluster and the feeds."""
