"""`gputop incident`: the evidence about one node around a past time."""
