"""The screen's side of each action: the preview, its flags, and the progress."""
