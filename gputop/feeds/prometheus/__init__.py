"""Everything that speaks PromQL."""
