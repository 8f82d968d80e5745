"""Choosing the next trial by Bayesian optimisation."""
