"""Persistent shells and their terminals."""
