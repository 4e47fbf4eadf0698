"""ProcessPlugin, which offers the tools and a session's handles to an agent in this program."""
