"""One module for each thing that a user does, named as its command is."""
