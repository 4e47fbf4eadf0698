"""Says which paths and system calls a command was refused, and which setting decides each."""
