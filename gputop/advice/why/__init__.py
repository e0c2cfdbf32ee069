"""`gputop why`: why a pod is Pending, or what limits a running pod."""
