"""Koopman models: linear regression on a dictionary of functions of the state."""
