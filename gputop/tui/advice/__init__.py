"""The TUI's dialog for the output of why, doctor, advise and report."""
