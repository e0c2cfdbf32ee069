"""Write every committed file that is derived from another. `make generate` runs this."""
