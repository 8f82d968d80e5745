"""Drivers for real hardware."""
