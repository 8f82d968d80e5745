"""One file for each plant, in the form that a user writes. `Plant` in rt_core/plant.py lists what one may declare."""
