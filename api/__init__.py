"""Hardware-in-the-loop control for the Quanser QUBE-Servo 2. docs/python.md is the manual.

Names are imported on first use, so that `qube --help` and the helper processes start quickly.
"""

import lazy_loader

import qube_rt.registry  # noqa: F401

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
