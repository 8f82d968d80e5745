"""A plant's equations: integrating, linearising and fitting them."""
