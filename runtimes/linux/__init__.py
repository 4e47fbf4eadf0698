"""What the runtimes that start a container on this machine have in common."""
