"""Reads and writes host files whole, and through no link."""
