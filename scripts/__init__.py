"""The `qube` commands: parsing and display only. Heavy imports wait until a command runs."""
