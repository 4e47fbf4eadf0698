"""Volumes that the guest saves and fills, where the host has no overlay of them."""
