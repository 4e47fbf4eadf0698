"""Builds the static C programs: the guest, and the builtin runtime's launcher."""

import hashlib
import os
import platform
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IN_PLACE = ROOT / "runtimes/guest/bin"
PROGRAMS = {"guest": ROOT / "runtimes/guest/src", "launcher": ROOT / "runtimes/builtin/src"}
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-static", "-s", "-Wall", "-Wextra", "-Werror"]


def build(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    for source in sorted(PROGRAMS["guest"].glob("*.[ch]")):
        digest.update(source.read_bytes())
    build_id = digest.hexdigest()[:16]
    for name, folder in PROGRAMS.items():
        if sources := sorted(folder.glob("*.c")):
            target = out / f"{name}-{platform.machine()}"
            partial = f"{target}.{os.getpid()}"
            define = f'-DBUILD_ID="{build_id}"'
            subprocess.run(["cc", *FLAGS, define, "-o", partial, *sources], check=True)
            os.replace(partial, target)
    (out / "build-id").write_text(build_id)


if __name__ == "__main__":
    build(IN_PLACE)
