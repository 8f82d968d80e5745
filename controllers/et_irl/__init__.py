"""Event-triggered integral reinforcement learning with state constraints."""
