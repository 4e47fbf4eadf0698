"""A sandbox's settings, from where users give them to the container spec that they lead to.

`SandboxConfig` (config.py) checks them with pydantic-settings, which is slow to load. All below
the API gets a plain `Settings` (resolved.py) instead, and `fumehood run` keeps those (cache.py).
"""
