"""Parse the command line, wire the parts together and print."""
