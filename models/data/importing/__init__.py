"""From other programs' recordings to a data set. Start at recording.py."""
