"""Checks of the GPU set-up, each finding with its remedy."""
