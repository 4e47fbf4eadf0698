"""Run untrusted commands and persistent shells in containers."""
