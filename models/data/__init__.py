"""Data sets: episodes of angles and inputs."""
