"""The one Gaussian process, and a rig's acceleration learned with it."""
