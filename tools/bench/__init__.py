"""Benchmarks and the soak test. `make bench` and `make soak` run them."""
