"""The registry: a SQLite database of sandboxes, processes and held files, a module a table."""
