"""A Qube with the SPI panel, behind an Arduino that runs our sketch. docs/bridge.md is the manual."""
