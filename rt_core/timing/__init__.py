"""Keeping the period: pacing, real-time priority and warm caches."""
