"""How each kind of plan is run: the order of its steps, and the checks between them."""
