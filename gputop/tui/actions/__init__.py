"""The TUI's dialog for actions: the preview, the options and the progress."""
