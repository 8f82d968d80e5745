"""Fault detection for any plant, from its own equations and scales. Start at detector.py."""
