"""The Kubernetes API client: authentication, list and watch, and writes."""
