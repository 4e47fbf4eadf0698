"""Runs the services of a Compose file as sandboxes."""
