"""Where a sandbox runs: one adapter for each container runtime."""
