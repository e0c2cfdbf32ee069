"""How many more sessions fit, and how many replicas to set."""
