"""The broker, built with ASan and UBSan, under seeded calls that are nearly right."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

import pytest

from fumehood import SandboxClosedError
from fumehood.policies.protected import is_protected
from fumehood.runtimes import launcher
from fumehood.runtimes.linux import broker as process

RUNTIMES = Path(__file__).parents[3] / "runtimes"
SEEDS = int(os.environ.get("FUMEHOOD_TEST_FUZZ_EXAMPLES", "40")) // 10
PARTS = ("builtin/src", "broker/src", "landlock/src")
CALLS = 15_000
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]
# Its leak check would trace the broker, which has given up that right.
OPTIONS = 'const char *__asan_default_options(void) { return "detect_leaks=0"; }'


def build(folder, runtimes):
    (folder / "options.c").write_text(OPTIONS)
    sources = [path for part in PARTS for path in runtimes.glob(f"{part}/*.c")]
    sources += [runtimes / "guest/src/descriptors.c", "options.c"]
    subprocess.run(
        ["cc", *SANITIZERS, "-D_GNU_SOURCE", "-o", "launcher", *sources], cwd=folder, check=True
    )
    return folder / "launcher"


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sanitized")
    source, headers = Path(__file__).with_name("fuzzer.c"), RUNTIMES / "broker/src"
    command = ["cc", "-D_GNU_SOURCE", "-O1", "-I", headers, "-o", folder / "fuzzer", source]
    subprocess.run(command, check=True)
    return build(folder, RUNTIMES), folder / "fuzzer"


def fuzz(open_builtin, monkeypatch, folder, broker, fuzzer, seed):
    """Gives the number of calls that succeeded, or None if the broker died, and its log."""
    monkeypatch.setattr(launcher, "program_path", lambda name: broker)
    monkeypatch.setattr(process, "_OWN_FILTER", {"defaultAction": "SCMP_ACT_ALLOW"})
    (folder / ".vscode").mkdir(parents=True)
    for name in (".envrc", ".vscode/a", "hidden"):
        (folder / name).write_text("mine")
    hide = ["/hidden"] if seed % 2 else []  # with that, reads go through the broker too
    policy, state = (
        {"filesystem": {"hide": hide, "read": [str(fuzzer)]}},
        folder.with_suffix(".state"),
    )
    box = open_builtin(policy, workspace=folder, state_dir=state)
    box.start()
    (path,) = state.glob("sandboxes/*/log")
    with path.open(errors="replace") as log:
        try:
            result = box.run_command([str(fuzzer), str(seed), str(CALLS)])
            box.run_command("true", check=True)
        except SandboxClosedError:
            return None, log.read()
        box.close()
        return int(result.stdout.split()[-1]), log.read()


@pytest.mark.timeout(1800)
def test_no_call_makes_it_misuse_memory_or_lets_a_file_through(
    open_builtin, monkeypatch, tmp_path, programs
):
    for seed in range(SEEDS):
        folder = tmp_path / str(seed)
        succeeded, log = fuzz(open_builtin, monkeypatch, folder, *programs, seed)
        assert log == "", seed
        assert succeeded > CALLS // 50, seed
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                name, status = path.relative_to(folder), path.lstat()
                assert not status.st_mode & (stat.S_ISUID | stat.S_ISGID), (seed, name)
                if {"node_modules", ".git"}.isdisjoint(name.parts) and is_protected(name):
                    assert str(name) in (".envrc", ".vscode/a"), (seed, name)
        mine = [".envrc", ".vscode/a", *["hidden"] * (seed % 2)]
        assert {(folder / name).read_text() for name in mine} == {"mine"}, seed


def test_the_sanitizers_would_see_a_missing_check(open_builtin, monkeypatch, tmp_path, programs):
    for part in (*PARTS, "guest/src"):
        shutil.copytree(RUNTIMES / part, tmp_path / part)
    source = tmp_path / "broker/src/attributes.c"
    source.write_text(
        source.read_text()
        .replace("MAX_XATTR_VALUE];", "16];")
        .replace("size > sizeof value", "size > MAX_XATTR_VALUE")
    )
    broken = build(tmp_path, tmp_path)
    succeeded, log = fuzz(open_builtin, monkeypatch, tmp_path / "w", broken, programs[1], 0)
    assert succeeded is None
    assert "AddressSanitizer" in log
