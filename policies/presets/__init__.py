"""The built-in policies. Each is the TOML file of its name in this folder."""

PRESETS = ("restricted", "baseline", "privileged", "container")
