"""A sandbox's files as layers: saving them, and bounding them."""
