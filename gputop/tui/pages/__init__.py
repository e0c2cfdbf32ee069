"""The pages of the TUI: one for each tab, and one for a single node."""
