"""What the write broker costs: real jobs in a read-write workspace, against the same outside."""

import subprocess
import sysconfig
import tarfile
from pathlib import Path

from racing import race

from fumehood import SandboxConfig, SandboxContext

PROJECT = Path(__file__).parent.parent
PACKAGES = ("eslint@8", "express@4", "jest@29", "lodash@4", "typescript@5", "webpack@5")
COMPILE = (
    "for source in runtimes/*/src/*.c; do cc -O2 -D_GNU_SOURCE -DBUILD_ID='\"0000000000000000\"' "
    '-pipe -c "$source" -o "$source.o"; done'
)
NPM = (
    "npm --cache .cache --no-audit --no-fund --silent --ignore-scripts "
    "--no-omit-lockfile-registry-resolved"  # with the addresses, the cache alone can serve
)


def _outside(folder: Path, script: str) -> None:
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)


def _against_outside(title: str, folder: Path, script: str, runs: int, clear: str = ":") -> None:
    """`clear` runs on the host before each, and is not timed."""
    with SandboxContext(SandboxConfig(runtime="builtin", workspace=folder)) as box:
        contenders = {
            "outside": (lambda: _outside(folder, script), runs),
            "inside fumehood": (lambda: box.run_command(["sh", "-ec", script], check=True), runs),
        }
        race(title, contenders, before_each=lambda: _outside(folder, clear))


def _count(folder: Path) -> int:
    return sum(path.is_file() for path in folder.rglob("*"))


def jobs(place: Path) -> None:
    (sources := place / "sources").mkdir()
    _outside(PROJECT, f"cp --parents runtimes/*/src/*.[ch] {sources}")
    _against_outside("A C build", sources, COMPILE, 10, clear="rm -f runtimes/*/src/*.o")

    (project := place / "project").mkdir()
    _outside(project, f"echo {{}} > package.json; {NPM} install {' '.join(PACKAGES)}")
    title = f"`npm ci`, {_count(project / 'node_modules'):,} files"
    _against_outside(title, project, f"{NPM} ci --offline", 20, clear="rm -rf node_modules; sync")

    (unpacked := place / "unpacked").mkdir()
    with tarfile.open(unpacked / "library.tar", "w") as archive:
        left_out = ("site-packages", "__pycache__")
        archive.add(
            sysconfig.get_path("stdlib"),
            "library",
            filter=lambda member: None if member.name.endswith(left_out) else member,
        )
        count = sum(member.isfile() for member in archive.getmembers())
    script = "tar --no-same-owner --no-same-permissions -xf library.tar"
    _against_outside(f"Untar, {count:,} files", unpacked, script, 10, clear="rm -rf library; sync")


def starts(place: Path) -> None:
    def start_in(name: str, folders: int, files: int):
        for number in range(folders):
            (folder := place / name / f"{number // 30}/{number}").mkdir(parents=True)
            for file in range(files):
                (folder / f"{file}.py").touch()
        _outside(place / name, "git init -q")

        def run():
            with SandboxContext(SandboxConfig(runtime="builtin", workspace=place / name)) as box:
                box.run_command(["true"], check=True)

        return run, 100

    race(
        "A new sandbox with a workspace, one command, close",
        {"10 files": start_in("small", 1, 10), "100,000 files": start_in("large", 5000, 20)},
    )
