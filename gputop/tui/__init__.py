"""The screen. It shows and asks, and decides nothing."""
