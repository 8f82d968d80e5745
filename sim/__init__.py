"""Simulated rigs, batched rollouts and the trials."""
