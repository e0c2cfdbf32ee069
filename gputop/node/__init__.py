"""Read one node: a module per source, and the ledger that joins them."""
