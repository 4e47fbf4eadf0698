"""Images for the local runtimes, with no daemon."""
