"""Gather what a plan needs, carry it out and check it."""
