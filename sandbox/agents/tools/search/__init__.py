"""Searches a sandbox's files from outside it, so that the image needs no grep."""
