"""The loop and all that it needs. Imports nothing else of ours."""
