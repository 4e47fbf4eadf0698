"""Runs a file of tool calls, each in a sandbox of its own, and reports on them."""
