"""Generators, benchmarks and screenshots. They run from a clone and are not installed."""
