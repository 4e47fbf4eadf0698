"""Service over a Unix socket, and the process that holds a detached sandbox."""
