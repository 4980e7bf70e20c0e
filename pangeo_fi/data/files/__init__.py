"""A user's files and tables, joined into runs."""
