"""Making and comparing trees of files on the host."""

import os
import subprocess

GIT = "git -c user.name=Test -c user.email=test@example.com"


def on_host(folder, script, stdin=None):
    command = ["bash", "-ec", f"umask 022; {script}"]
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def tree_of(folder, as_git_sees=False):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders + files):
            name, mode = os.path.relpath(path, folder), os.lstat(path).st_mode
            if os.path.islink(path):
                found[name] = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    found[name] = (mode & 0o100 if as_git_sees else mode, file.read())
            elif not as_git_sees:
                found[name] = mode
    return found
