"""What the host knows of git repositories. The git program is never run on the host."""
