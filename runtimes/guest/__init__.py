"""The program that runs as PID 1 of every sandbox, and the way to talk to it."""
