"""Builds images from Dockerfiles. Each `RUN` is a sandbox, and each step a layer."""
