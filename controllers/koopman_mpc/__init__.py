"""Model predictive control on a Koopman model."""
