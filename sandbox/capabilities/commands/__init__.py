"""A running command, as its holder sees it."""
