"""The tools that a model calls, and the plugin that offers them."""
