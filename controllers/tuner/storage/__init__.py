"""A study's file, and going on from earlier experiments."""
