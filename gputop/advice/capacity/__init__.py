"""`gputop advise`: how many more sessions fit, and how many replicas to configure."""
