"""Helper processes, the worker pool and signals."""
