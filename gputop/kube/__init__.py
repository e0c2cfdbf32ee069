"""Talk to the API server: credentials, list and watch, writes."""
