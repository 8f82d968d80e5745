"""Feedback linearisation with a Gaussian process."""
