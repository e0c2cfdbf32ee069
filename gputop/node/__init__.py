"""Read one node: a module per source, and the attribution that joins their data."""
