"""Files: safe writing, the stored formats, tables and users' code."""
