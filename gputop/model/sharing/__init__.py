"""The ways in which pods share a GPU. `modes.py` is the table; each third-party scheme has its own file."""
