"""Where no broker can run: a private copy, synced with the host in both directions."""
