"""Text that the CLI and the TUI both show: tables, paragraphs, and notes on nodes, GPUs and pods."""
