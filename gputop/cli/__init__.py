"""The command line: it parses flags, wires the other packages together and prints results."""
