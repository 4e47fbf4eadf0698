"""What the host's facts come to in a real container."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fumehood import SandboxContext
from fumehood.runtimes.host.toolchains import ToolchainSelection

# Looked up before the made-up home replaces the real one.
CARGO = shutil.which("cargo")
RUSTUP_HOME = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")

pytestmark = pytest.mark.filterwarnings("ignore::fumehood.policies.errors.EnforcementWarning")


@pytest.fixture
def run(configure):
    def run(script, *args, **keys):
        with SandboxContext(configure(*args, **keys)) as box:
            return box.run_command(script)

    return run


def test_a_toolchain_under_the_home_works_without_its_credentials(run, put, home, monkeypatch):
    put(home / ".pyenv/shims/tool", '#!/bin/sh\nexec "$PYENV_ROOT/versions/1/bin/tool"')
    put(home / ".pyenv/versions/1/bin/tool", "#!/bin/sh\necho shim")
    put(home / ".cargo/bin/rustup", '#!/bin/sh\ncat "$RUSTUP_HOME/settings.toml"')
    put(home / ".rustup/settings.toml", "stable\n")
    secrets = [
        put(home / name, "secret\n")
        for name in (".cargo/credentials.toml", ".pyenv/versions/1/pip.conf", ".ssh/id")
    ]
    home.chmod(0o700)
    monkeypatch.setenv("PATH", f"{home}/.pyenv/shims:{home}/.cargo/bin:{home}:/usr/bin:/bin")
    script = f"tool; rustup; touch {home}/.pyenv/x; cat {' '.join(map(str, secrets))}"

    assert run(script).stdout == "shim\nstable\n"
    assert not (home / ".pyenv/x").exists()
    assert run(script, filesystem={"toolchains": False}).stdout == ""
    granted = run(script, filesystem={"read": secrets})
    assert granted.stdout == "shim\nstable\n" + "secret\n" * 3


def test_a_tool_that_is_only_linked_onto_path(run, put, home, monkeypatch):
    venv = home / ".local/share/pipx/venvs/tool"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    put(next(venv.glob("lib/*/site-packages")) / "tool.py", "print('linked')")
    put(venv / "pipx_metadata.json")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to(put(venv / "bin/t", f"#!{venv}/bin/python\nimport tool"))
    monkeypatch.setenv("PATH", f"{home}/.local/bin:/usr/bin:/bin")
    assert run("tool").stdout == "linked\n"


@pytest.mark.skipif(not CARGO, reason="cargo is not installed")
def test_cargo_builds(run, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(CARGO).parent}:/usr/bin:/bin")
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    result = run("cargo new -q --vcs none a && cd a && cargo run -q --offline")
    assert result.stdout == "Hello, world!\n", result.stderr


def test_python3_is_the_callers_own(run, monkeypatch):
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{os.environ['PATH']}")
    result = run("python3 -c 'import sys; print(sys.prefix)'", filesystem={"toolchains": False})
    assert result.stdout == f"{sys.prefix}\n"


@pytest.mark.parametrize("is_for_a_tool", [True, False])
def test_an_environment_made_for_a_tool_is_not_the_callers_python(
    run, put, monkeypatch, tmp_path, is_for_a_tool
):
    put(tmp_path / "venv/bin/python3", "#!/bin/sh\necho of the tool")
    put(tmp_path / "venv" / ("uv-receipt.toml" if is_for_a_tool else "other"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "venv"))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    result = run("python3 -c 'print(1)'", filesystem={"toolchains": False})
    assert result.stdout == ("1\n" if is_for_a_tool else "of the tool\n")


def test_a_commit_in_a_linked_worktree_reaches_the_host(run, git, put, repo, work):
    git(repo, "worktree", "add", work)
    put(repo / "private", "secret")
    result = run("git commit -q --allow-empty -m inside && git status --porcelain")
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    assert git(repo, "log", "-1", "--format=%s by %an", "work") == "inside by Test\n"

    guarded = [work / ".git", repo / ".git/config", put(repo / ".git/hooks/pre-commit")]
    before = [path.read_text() for path in guarded]
    writes = (
        f"git config core.pager x; echo x >{repo}/.git/hooks/pre-commit; "
        f"echo /tmp >{repo}/.git/worktrees/work/commondir; echo 'gitdir: /tmp' >.git"
    )
    result = run(f"set -e; {writes}; echo x >{repo}/.git/description; ! cat {repo}/private")
    assert (result.ok, result.stdout) == (True, ""), result.stderr
    assert [blocked.kind for blocked in result.blocked] == ["protected"] * 4
    assert [path.read_text() for path in guarded] == before
    assert (repo / ".git/worktrees/work/commondir").read_text() == "../..\n"
    assert (repo / ".git/description").read_text() == "x\n"


@pytest.mark.parametrize("record", ["gitdir", "commondir"])
def test_a_worktrees_record_cannot_be_pointed_elsewhere(run, git, repo, work, tmp_path, record):
    git(repo, "worktree", "add", work)
    file = repo / ".git/worktrees/work" / record
    before = file.read_text()
    run(f"echo {tmp_path}/elsewhere/.git >{file}")
    assert file.read_text() == before


def test_a_lying_git_file_is_warned_of_when_a_sandbox_opens(run, put, repo, work):
    put(work / ".git", f"gitdir: {repo}/.git\n")
    with pytest.warns(UserWarning, match="filesystem.write"):
        assert not run(f"cat {repo}/.git/HEAD").ok


def test_a_write_to_a_protected_path_lands_only_when_it_is_named(run, put, work):
    file = put(work / ".github/workflows/ci.yml", "")
    held = run("echo held >.github/workflows/ci.yml")
    assert (held.ok, file.read_text()) == (True, "")
    assert [(b.kind, b.target) for b in held.blocked] == [("protected", ".github/workflows/ci.yml")]
    landed = run("echo x >.github/workflows/ci.yml", filesystem={"write": [".github/workflows"]})
    assert (landed.ok, list(landed.blocked), file.read_text()) == (True, [], "x\n")


def test_moving_its_folder_does_not_take_a_protected_file_away(run, put, work):
    file = put(work / ".github/workflows/ci.yml", "the person's")
    assert run("mv .github aside").blocked
    assert file.read_text() == "the person's"


def test_a_folder_of_the_home_appears_under_the_sandboxs_home(run, put, home):
    put(home / ".cache/models/m", "weights\n")
    script = "cat ~/.cache/models/m; mkdir ~/.cache/pip && echo made; touch ~/.cache/models/x"
    result = run(script, filesystem={"read": ["~/.cache/models"]})
    assert (result.stdout, result.exit_code) == ("weights\nmade\n", 1)


def test_a_home_stays_hidden_around_a_workspace_in_it(run, put, home, tmp_path):
    files = (put(home / "diary", "diary\n"), put(tmp_path / "beside", "beside\n"))
    workspace = put(home / "project/a", "a\n").parent
    script = f"cat a {files[0]} {files[1]}; ls -A {tmp_path}/state"
    assert run(script, workspace, filesystem={"read": [tmp_path]}).stdout == "a\nbeside\n"


def test_hidden_files_cannot_be_read(run, put, work):
    put(work / "a/.env", "secret\n")
    assert run("cat a/.env").stdout == "secret\n"
    assert run("cat a/.env", filesystem={"hide": [".env"]}).stdout == ""


@pytest.mark.parametrize("mark", ["installed", "pipx_metadata.json", "anything else"])
def test_an_environment_made_for_fumehood_does_not_replace_the_callers_python(
    put, home, monkeypatch, mark
):
    own, theirs = put(home / "own/bin/python3").parent, put(home / "theirs/bin/python3").parent
    put(own.parent / mark)
    monkeypatch.setattr(sys, "prefix", str(own.parent))
    monkeypatch.setenv("PATH", str(theirs))
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    selection = ToolchainSelection(str(home), (str(home),), [])
    selection.add_path()
    selection.add_python()
    assert selection.env["PATH"].split(":")[0] == str(own if mark == "anything else" else theirs)
