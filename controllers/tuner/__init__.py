"""Bayesian tuning of any controller's settings."""
