"""The checks of `qube doctor`. Start at examination.py."""
