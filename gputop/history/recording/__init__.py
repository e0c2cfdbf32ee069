"""Recordings: the fleet over time in one SQLite file. docs/history.md describes the format."""
