"""Decides whether a command's write to a guarded file reaches the host, or waits for approval."""
