"""Nonlinear model predictive control, on the equations or on a learned model."""
