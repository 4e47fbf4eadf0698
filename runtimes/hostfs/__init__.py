"""Helpers for reading host files and folder trees that a sandbox may have written."""
