"""From a declared class to a `Plant`: checking it, deriving what it leaves out, and keeping track of users' own."""
