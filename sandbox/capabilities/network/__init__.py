"""A sandbox's only ways out and in: the proxy, with its secrets, and forwarded ports."""
