"""Builds the static C programs: the guest, launcher, layer tool, probe and `fumehood` command."""

import functools
import hashlib
import importlib.util
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
IN_PLACE = ROOT / "runtimes/guest/bin"
BROKER = ROOT / "runtimes/broker/src"  # the launcher's last step may be to become the broker
PROGRAMS = {
    "guest": [ROOT / "runtimes/guest/src"],
    "launcher": [ROOT / "runtimes/builtin/src", BROKER, ROOT / "runtimes/landlock/src"],
    "layers": [ROOT / "runtimes/layers/src"],
    "probe": [ROOT / "runtimes/probe/src"],
}
CLIENT = ROOT / "runtimes/client/src"
ALSO_IN_GUEST = [BROKER / "copy_up.c", BROKER / "credentials.c"]
ALSO_IN_LAUNCHER = [ROOT / "runtimes/guest/src/descriptors.c"]
FLAGS = ["-std=gnu11", "-D_GNU_SOURCE", "-O2", "-static", "-pthread", "-s", "-Wall", "-Wextra"]
MACHINES = ("x86_64", "aarch64")
ON_LINUX = sys.platform == "linux"
ZIG = "ziglang>=0.13"

_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
_PROBE = '#include <stdio.h>\n#include <linux/seccomp.h>\nint main(void) { return puts(""); }\n'


def machines() -> tuple[str, ...]:
    """Those to build for. Away from Linux, an engine may run either."""
    if os.environ.get("FUMEHOOD_BUILD_ALL") == "1" or not ON_LINUX:
        return MACHINES
    return (host_machine(),)


def host_machine() -> str:
    """The one that is to run fumehood itself."""
    machine = os.environ.get("FUMEHOOD_BUILD_FOR") or _this_machine()
    if machine not in MACHINES:
        sys.exit(f"fumehood runs on {' and '.join(MACHINES)}, not on {machine}")
    return machine


def needs_zig() -> bool:
    return machines() != (_this_machine(),) or not _links_statically()


def build(out: Path, *extra_flags: str) -> None:
    out.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256()
    shared = [
        *ALSO_IN_GUEST,
        *sorted(BROKER.glob("*.h")),
        ROOT / "runtimes/landlock/src/redirect.h",
    ]
    for source in (*sorted(PROGRAMS["guest"][0].glob("*.[ch]")), *shared):
        digest.update(source.read_bytes())
    build_id = digest.hexdigest()[:16]
    flags = [*FLAGS, *extra_flags, f'-DBUILD_ID="{build_id}"']
    for machine in machines():
        for name in PROGRAMS if ON_LINUX else ["guest", "probe"]:
            sources = sorted(source for folder in PROGRAMS[name] for source in folder.glob("*.c"))
            sources += {"guest": ALSO_IN_GUEST, "launcher": ALSO_IN_LAUNCHER}.get(name, [])
            _compile(out / f"{name}-{machine}", machine, sources, flags)
    (out / "build-id").write_text(build_id)


def build_client(target: Path, *extra_flags: str) -> None:
    """Build the `fumehood` command, which only Linux has as a C program."""
    target.parent.mkdir(parents=True, exist_ok=True)
    _compile(target, host_machine(), sorted(CLIENT.glob("*.c")), [*FLAGS, *extra_flags])


def _compile(target: Path, machine: str, sources: list[Path], flags: list[str]) -> None:
    partial = f"{target}.{os.getpid()}"  # the old program may be running
    if subprocess.run([*_compiler(machine), *flags, "-o", partial, *sources]).returncode:
        sys.exit(f"cannot compile {target.name} for {machine}; the cause is above")
    os.chmod(partial, 0o755)  # whatever the umask: a sandbox runs it as another user
    os.replace(partial, target)


def _this_machine() -> str:
    return _ALIASES.get(platform.machine(), platform.machine())


def _compiler(machine: str) -> list[str]:
    if not needs_zig():
        return _system_compiler()
    if not importlib.util.find_spec("ziglang"):
        sys.exit(f"this build needs zig, as no system compiler can do it: pip install '{ZIG}'")
    return [sys.executable, "-m", "ziglang", "cc", "-target", f"{machine}-linux-musl"]


def _system_compiler() -> list[str]:
    return shlex.split(os.environ.get("CC") or "cc")


@functools.cache
def _links_statically() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(_PROBE)
        command = [*_system_compiler(), *FLAGS, "-o", "probe", "probe.c"]
        try:
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0
        except OSError:
            return False


if __name__ == "__main__":
    # Only here: a newer compiler's new warning must not stop somebody's installation.
    build(IN_PLACE, "-Werror")
    if ON_LINUX and (ROOT / ".venv/bin/fumehood-python").exists():
        build_client(ROOT / ".venv/bin/fumehood", "-Werror")
