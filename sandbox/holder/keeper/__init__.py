"""The keeper: a process of its own that holds one detached sandbox."""
