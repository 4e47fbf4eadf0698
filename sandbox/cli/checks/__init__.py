"""Checks that a user runs on a machine or a policy."""
