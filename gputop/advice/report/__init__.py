"""Past use, summed up."""
