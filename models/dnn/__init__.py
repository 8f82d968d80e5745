"""The neural network model and its training."""
