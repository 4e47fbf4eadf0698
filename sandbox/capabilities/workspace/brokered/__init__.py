"""The holder's side of the write broker. Edits reach the host at once; held files are mounts."""
