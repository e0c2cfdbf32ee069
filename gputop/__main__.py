"""`python -m gputop`."""

from gputop.cli.main import main

main()
