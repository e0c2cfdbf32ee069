"""The ways in which pods share a GPU. `mode_table.py` lists them; each third-party scheme has a file."""
