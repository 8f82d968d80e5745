"""The trials of `qube eval`, and their results."""
