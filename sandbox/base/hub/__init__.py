"""The one background thread that owns every stream, and the ways to wait on it."""
