"""From a user's name, file or object to a controller, and back to its record in a log."""
