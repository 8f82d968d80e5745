"""Gaussian process regression, and a rig's acceleration learned with it."""
