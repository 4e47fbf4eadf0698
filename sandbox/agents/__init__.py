"""What is built on the API for agents: tools, the servers that offer them, sessions, extensions."""
