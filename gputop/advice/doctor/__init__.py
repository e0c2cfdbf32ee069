"""`gputop doctor`: checks of the GPU set-up, with a suggested fix for each finding."""
