"""The `fumehood` command. Each file imports what is heavy only when its command runs."""
