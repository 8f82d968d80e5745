"""One file for each plant, in the form that a user writes. docs/plants.md lists what one may declare."""
