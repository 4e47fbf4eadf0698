"""Finds what policies and container settings leave open. Starts nothing."""
