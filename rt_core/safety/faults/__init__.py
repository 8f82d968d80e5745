"""Noticing that a Qube has failed, from its readings and the voltage alone."""
