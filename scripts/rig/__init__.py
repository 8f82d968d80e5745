"""The commands that drive or steer a rig."""
