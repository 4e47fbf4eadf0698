"""The write broker: the one process that can write the host folders shown to a sandbox."""
