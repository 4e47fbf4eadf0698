"""Gathers the facts about this machine that a policy is compiled against. Starts no program."""
