"""Looks into a state folder from outside."""

import subprocess


def files_holding(state_dir, *texts):
    """The files that hold any of the texts. The image store is left out, for its size.

    Another process reads them, because closing the registry here would drop SQLite's locks.
    """
    patterns = [f"--regexp={text}" for text in texts]
    command = ["grep", "-rlsF", "--devices=skip", "--exclude-dir=images", *patterns, state_dir]
    return subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
