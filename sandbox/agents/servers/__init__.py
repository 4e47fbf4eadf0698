"""Front ends that offer the tools to an agent host, in its own protocol."""
