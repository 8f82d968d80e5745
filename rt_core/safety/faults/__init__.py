"""Model-based fault detection from the readings and the input alone: for a Qube, and in general/ for any plant."""
