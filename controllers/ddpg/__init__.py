"""A policy trained by DDPG inside a model of the rig. Only `agent` and `training` need torch."""
