"""A Qube with the USB panel, over Quanser's SDK."""
