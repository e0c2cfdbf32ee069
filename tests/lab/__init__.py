"""Real servers for the tests. Start with the docstring of `tests/lab/fixtures.py`."""
