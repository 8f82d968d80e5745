"""Model-based fault detection for a Qube, from its readings and the applied voltage alone."""
