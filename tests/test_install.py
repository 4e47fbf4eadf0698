"""Each way to install does the main job outside the checkout. Nothing is downloaded."""

import os
import platform
import runpy
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"sandbox": "fumehood", "runtimes": "fumehood/runtimes", "policies": "fumehood/policies"}
FILES = ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE")
PIP = (sys.executable, "-m", "pip")
OFFLINE = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir")


def call(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def required_to_build(source, **variables):
    script = "import build_backend as b; print(b.get_requires_for_build_wheel())"
    env = {**os.environ, "PYTHONPATH": "scripts", **variables}
    return call(sys.executable, "-c", script, cwd=source, env=env).splitlines()[-1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    if runpy.run_path(f"{ROOT}/scripts/build_native.py")["needs_zig"]():
        pytest.skip("building here needs zig, a download; `make check-zig-build` covers that")
    copy = tmp_path_factory.mktemp("source")
    built = shutil.ignore_patterns("__pycache__", "bin")
    for folder in (*PACKAGES, "scripts"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=built)
    for name in FILES:
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    """Built from the sdist, as pip does when it is given one."""
    out = tmp_path_factory.mktemp("dist")
    call(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", out, source)
    call(*PIP, "wheel", *OFFLINE, "--wheel-dir", out, *out.glob("*.tar.gz"))
    return next(out.glob("*.whl"))


def assert_does_the_main_job(requirement, folder):
    site = folder / "site"
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, requirement)
    # -S leaves out the editable install, so only the dependencies come from this environment.
    env = {**os.environ, "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    program = (sys.executable, "-S", site / "bin/fumehood-python")
    arguments = ("run", "--runtime", "builtin", "--no-workspace", "readlink", "/proc/self/ns/pid")
    inside = call(*program, *arguments, cwd=folder, env=env).strip()
    assert inside.startswith("pid:")
    assert inside != os.readlink("/proc/self/ns/pid")
    assert (site / "bin/fumehood").read_bytes().startswith(b"\x7fELF")
    assert call(site / "bin/fumehood", "--version", cwd=folder, env=env).startswith("fumehood ")


def test_the_wheel_of_the_sdist(wheel, tmp_path):
    assert_does_the_main_job(wheel, tmp_path)


def test_the_wheel_is_tagged_and_holds_every_file_under_one_name(wheel, source):
    machine = platform.machine()
    assert wheel.name.endswith(f"-py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}.whl")
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    expected = {
        f"{package}/{path.relative_to(source / folder)}"
        for folder, package in PACKAGES.items()
        for path in (source / folder).rglob("*")
        if path.is_file() and path.suffix not in (".c", ".h")
    }
    programs = (
        *(f"{name}-{machine}" for name in ("guest", "launcher", "layers", "probe")),
        "build-id",
    )
    expected |= {f"fumehood/runtimes/guest/bin/{name}" for name in programs}
    assert shipped == expected | {f"{'-'.join(wheel.name.split('-')[:2])}.data/scripts/fumehood"}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_git_url(source, tmp_path):
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com")
    call(*git, "init")
    call(*git, "add", *PACKAGES, "scripts", *FILES)
    call(*git, "commit", "--no-gpg-sign", "--no-verify", "-m", "Test")
    assert_does_the_main_job(f"git+file://{source}", tmp_path)


def test_zig_is_required_only_when_the_system_compiler_will_not_do(source):
    assert "ziglang" not in required_to_build(source)
    assert "ziglang" in required_to_build(source, CC="/no/compiler")
    assert "ziglang" in required_to_build(source, FUMEHOOD_BUILD_ALL="1")
