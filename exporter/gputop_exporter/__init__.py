"""Turn snapshots into metrics, and serve them."""
