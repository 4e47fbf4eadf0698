"""The workspace: what a sandbox changed in it, and what must not reach the host."""
