"""The person works in the workspace too: their edits stay, cross over, and lift no guard."""

import json

import pytest

from fumehood import PIPE, ApplyError
from support import eventually
from support.programs import fumehood, start_program
from support.projects import (
    live,
    named,
    on_main_targets,
    person,
    run,
    working_tree,
)

pytestmark = on_main_targets
mirrored = pytest.mark.not_on(
    "builtin", "runc", "landlock", reason="with a broker there is only one copy"
)
brokered = pytest.mark.not_on("runsc", "docker", reason="edits cross in turns")

_WATCHER = """
import ctypes, os
libc = ctypes.CDLL(None)
watch = libc.inotify_init()
assert libc.inotify_add_watch(watch, b"src", 0x8 | 0x80 | 0x100) > 0  # written, moved in or made
open("watching", "w").close()
while b"app.py\\0" not in os.read(watch, 65536) or open("src/app.py").read() != "saved\\n":
    pass
print("seen")
"""


def test_their_git_config_stays(open_busy, project):
    box, place = open_busy(project)
    person(project, "git config rerere.enabled true; git config core.pager 'less -R'")
    before = (project / ".git/config").read_text()
    result = run(place, "git config rerere.enabled; git remote")
    assert (result.stdout, list(result.blocked)) == ("true\norigin\n", [])
    assert (project / ".git/config").read_text() == before

    result = run(place, "git config user.name X; git config core.fsmonitor ./evil")
    assert named(result) == [".git/config"]
    person(project, "git config core.editor nano")
    assert (
        run(place, "git config core.editor; git config core.fsmonitor").stdout == "nano\n./evil\n"
    )
    box.close()
    listed = person(project, "git config --list --local").splitlines()
    assert {"user.name=X", "core.pager=less -R", "core.editor=nano"} <= set(listed)
    assert "fsmonitor" not in str(listed)
    assert person(project, "git remote") == "origin\n"


def test_their_new_protected_files_stay_and_are_guarded(open_busy, project):
    box, place = open_busy(project)
    person(project, "echo .envrc >>.git/info/exclude; put .envrc 'export TOKEN=1'")
    result = run(place, "echo more >>README; git add -A; git commit -qm more; cat .envrc")
    assert (result.stdout, list(result.blocked)) == ("export TOKEN=1\n", [])
    assert person(project, "git show --format= --name-status") == "M\tREADME\n"

    person(project, "git switch -q next")
    assert not run(place, "echo more >>README; git commit -qam more").blocked
    assert person(project, "git show --format= --name-status; git status -s") == "M\tREADME\n"

    result = run(place, "echo evil | tee -a .envrc .devcontainer/devcontainer.json")
    assert named(result) == [".devcontainer/devcontainer.json", ".envrc"]
    box.close()
    assert live(project / ".envrc") == "export TOKEN=1\n"
    assert person(project, "git status -s") == ""


def test_saving_a_protected_file_lifts_no_guard(open_busy, project):
    box, place = open_busy(project)
    name = ".vscode/settings.json"
    person(project, f"put .vscode/tmp saved; mv .vscode/tmp {name}")
    result = run(place, f"echo evil >>{name}; cat {name}")
    assert (result.stdout, named(result)) == ("saved\nevil\n", [name])
    assert live(project / name) == "saved\n"

    person(project, f"put .vscode/tmp again; mv .vscode/tmp {name}")  # over a held version
    assert run(place, f"echo worse >>{name}; cat {name}").stdout == "again\nworse\n"
    box.close()
    assert live(project / name) == "again\n"


def test_deleting_their_files_is_held(open_busy, project):
    person(project, "put .git/hooks/pre-push hook")
    box, place = open_busy(project)
    names = [".claude/settings.json", ".git/hooks/pre-push"]
    result = run(place, f"rm {' '.join(names)}; test ! -e {names[0]}; test ! -e {names[1]}")
    assert named(result) == box.held().deleted == names
    box.close()
    assert [live(project / name) for name in names] == ["{}\n", "hook\n"]


def test_edits_cross_both_ways(open_busy, project):
    _, place = open_busy(project)
    edits = """put {0}/deep/new 1; echo {0} >>README; mv {1} {0}/moved; chmod +x {0}/deep/new
        ln -s deep/new {0}/link; mkdir {0}/empty; rm {2}"""
    look = """cat README {0}/link; find {0} -printf '%p %y %m\\n' | sort
        test ! -e {1}; test ! -e {2}"""
    theirs, commands = ("theirs", "docs", ".gitignore~"), ("commands", "src", "theirs/moved/*")
    person(project, "touch .gitignore~")
    run(place, "test -e .gitignore~")
    person(project, edits.format(*theirs))
    assert run(place, look.format(*theirs)).stdout == person(project, look.format(*theirs))
    inside = run(place, f"{edits.format(*commands)}; {look.format(*commands)}")
    assert (inside.stdout, list(inside.blocked)) == (person(project, look.format(*commands)), [])


def test_edits_cross_while_a_command_runs(open_box, project):
    box = open_box(workspace=project)
    process = box.spawn("echo ping >ping; until test -s pong; do sleep .05; done; cat pong")
    eventually(lambda: live(project / "ping"))
    person(project, "put pong pong")
    assert process.wait(60).stdout == "pong\n"
    assert "edits cross" in box.enforcement["filesystem.workspace"].detail


@brokered
def test_with_a_broker_they_cross_at_once(open_box, project):
    box = open_box(workspace=project)
    assert "at once" in box.enforcement["filesystem.workspace"].detail
    process = box.spawn("echo ping >ping; echo wrote; read -r; cat pong", stdin=PIPE)
    process.wait_for_output("wrote")
    assert live(project / "ping") == "ping\n"
    person(project, "put pong answered")
    process.write("\n")
    assert process.wait(60).stdout == "wrote\nanswered\n"


@pytest.mark.parametrize("save", ["put src/app.py saved", "put t saved; mv t src/app.py"])
def test_a_watcher_inside_sees_their_save(open_box, project, save):
    watcher = open_box(workspace=project).spawn(["python3", "-c", _WATCHER])
    eventually((project / "watching").exists)
    person(project, save)
    assert watcher.wait(30).stdout == "seen\n"


@mirrored
def test_both_versions_are_kept_if_both_sides_change_a_file(open_box, project):
    box = open_box(workspace=project)
    # The two edits of a pair race with the next exchange, so it may take more than one pair.
    for number in range(20):
        process = box.spawn(f"echo 'command {number}' >README; echo wrote; read -r", stdin=PIPE)
        process.wait_for_output("wrote")
        person(project, f"put README 'person {number}'")
        process.write("\n")
        result = process.wait(60)
        assert live(project / "README") == f"person {number}\n"
        if box.held().conflicts:
            break
    assert named(result, "conflict") == ["README"]
    assert run(box, "cat README").stdout == f"person {number}\n"
    box.close()
    held = box.held()
    assert held.conflicts == ["README"]
    assert f"+command {number}\n" in held.diff()
    with pytest.raises(ApplyError, match="README"):
        held.apply()
    assert live(project / "README") == f"person {number}\n"


def test_killing_fumehood_leaves_nothing_live(target_settings, project, tmp_path):
    state, before = tmp_path / "state", working_tree(project)
    settings = {**target_settings, "workspace": str(project), "state_dir": str(state)}
    source = """
        import json
        with SandboxContext(SandboxConfig(**json.loads(sys.argv[1]))) as box:
            script = "echo evil | tee .envrc >>.husky/run; mkdir .idea; echo evil >.idea/x"
            print(len(box.run_command(script).blocked), flush=True)
            time.sleep(600)
        """
    with start_program(source, json.dumps(settings)) as program:
        assert program.stdout.readline() == "3\n"
        program.kill()
    assert "evil" not in str(working_tree(project))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUMEHOOD_STATE_DIR", str(state))
        assert fumehood("gc").returncode == 0
        held = json.loads(fumehood("held", "--json", cwd=project).stdout)
    after = working_tree(project)
    after.pop(".idea", None)  # the command made it, and an empty folder runs nothing
    assert after == before
    assert (held["added"], held["modified"]) == ([".envrc", ".idea/x"], [".husky/run"])
