"""The control loop and all that it needs. Imports no other part of qube_rt."""
