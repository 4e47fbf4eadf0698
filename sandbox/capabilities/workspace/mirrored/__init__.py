"""Where no broker can run: a private copy, kept level with the host in both directions."""
