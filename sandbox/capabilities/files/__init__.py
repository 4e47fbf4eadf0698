"""Files in a sandbox, reached through its guest: the host never resolves their paths."""
