"""Plants, data sets, and the physics and learned models that are fitted to them."""
