"""The holder's side of the write broker: edits cross at once, and held files are mounts."""
