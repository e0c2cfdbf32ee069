"""The data types that the rest of gputop shares, and calculations on them. Nothing here does I/O."""
