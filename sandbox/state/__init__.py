"""The state folder: the registry, commands' stored output and the audit log."""
