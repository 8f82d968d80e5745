"""A strict stand-in for the part of Quanser's SDK that the driver uses. fake_qube.py is its device."""
