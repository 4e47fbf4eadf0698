"""Ordinary programs run unchanged under the default policy."""

import subprocess

import pytest

pytestmark = pytest.mark.not_on("busybox", reason="needs git, Python and a compiler")

IDENTITY = "-c user.name=t -c user.email=t@example.invalid"


def git(folder, command):
    return subprocess.check_output(f"git {IDENTITY} {command}", shell=True, cwd=folder, text=True)


def test_git(open_box, tmp_path):
    (tmp_path / "a").write_text("a")
    git(tmp_path, f"init -q && git add a && git {IDENTITY} commit -qm first")
    config = (tmp_path / ".git/config").read_text()
    box = open_box(workspace=tmp_path)
    status = box.run_command("git status --porcelain")
    assert (status.stdout, status.stderr, status.ok) == ("", "", True)
    box.run_command(f"echo b > a && git {IDENTITY} commit -qam second", check=True)
    assert git(tmp_path, "log --format=%s") == "second\nfirst\n"
    assert (tmp_path / ".git/config").read_text() == config


@pytest.mark.filterwarnings("ignore:filesystem.hide cannot hide")
def test_git_beside_a_hidden_file(open_box, tmp_path):
    (tmp_path / ".env").write_text("committed")
    git(tmp_path, f"init -q && git add .env && git {IDENTITY} commit -qm first")
    (tmp_path / ".env").write_text("secret")
    box = open_box({"filesystem": {"hide": [".env"]}}, workspace=tmp_path)
    assert box.run_command("git add -A && git diff --stat HEAD", check=True).stdout == ""
    assert box.run_command("cat .env").stdout == "committed"
    lost = box.run_command("echo lost >.env")
    assert (tmp_path / ".env").read_text() == "secret"
    assert not lost.ok


@pytest.mark.not_on("debian", reason="the test image has no compiler")
def test_c(shared_box):
    source = '#include <stdio.h>\nint main(void) { puts("built"); }'
    assert shared_box.run_command("cc -xc - -o /tmp/a && /tmp/a", stdin=source).stdout == "built\n"


def test_venv(shared_box):
    script = "cd /tmp; python3 -m venv --without-pip v"
    script += " && v/bin/python -c 'import sys; print(sys.prefix)'"
    assert shared_box.run_command(script).stdout == "/tmp/v\n"


def test_forkserver(shared_box):
    code = (
        "import multiprocessing as m; print(m.get_context('forkserver').Pool(2).map(abs,[-1,-2]))"
    )
    assert shared_box.run_command(["python3", "-c", code]).stdout == "[1, 2]\n"


@pytest.mark.not_on("debian", reason="runs the caller's own pytest")
def test_pytest_with_multiprocessing(open_box, tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import multiprocessing\n"
        "def test_it():\n"
        "    with multiprocessing.Pool(2) as pool:\n"
        "        assert pool.map(abs, [-1, -2]) == [1, 2]\n"
    )
    command, env = "python3 -m pytest -q", {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in open_box(workspace=tmp_path).run_command(command, env=env).stdout


def test_a_server_and_its_client(shared_box):
    server = shared_box.spawn("echo served > /tmp/page; python3 -m http.server 8000", cwd="/tmp")
    server.wait_for_output("Serving", timeout=60)
    code = "import urllib.request as u; print(u.urlopen('http://localhost:8000/page').read())"
    assert shared_box.run_command(["python3", "-c", code]).stdout == "b'served\\n'\n"
    server.kill()
