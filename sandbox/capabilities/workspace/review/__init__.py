"""Finds what a sandbox changed in its workspace, shows it as a patch, and applies it."""
