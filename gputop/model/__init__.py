"""Values and arithmetic on them. No I/O."""
