"""The commands that fit models, and train and compare controllers."""
