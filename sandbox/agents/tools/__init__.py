"""The tools that a model calls: their schemas, their handlers and their replies."""
