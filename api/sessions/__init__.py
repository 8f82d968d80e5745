"""A job's use of a rig, from opening it to closing it. Start at session.py."""
