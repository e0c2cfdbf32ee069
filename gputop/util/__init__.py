"""General helpers that know nothing about GPUs or Kubernetes."""
