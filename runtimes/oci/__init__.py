"""The adapter for crun, runc and runsc."""
