"""Telemetry out and commands in, over ZeroMQ."""
