"""SandboxConfig, where its values come from, and the container spec that it leads to."""
