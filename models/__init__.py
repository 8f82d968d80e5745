"""Equations of motion and what is derived from them."""
