"""Reviews and applies what git did in an overlay as refs and commits, and not as files."""
