"""The registry: a SQLite database of sandboxes, processes and held files, one module per table."""
