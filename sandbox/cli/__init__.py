"""The `fumehood` command. A command's file is imported only when that command runs."""
