"""Apply does nothing that the review did not show, and destroys nothing of the user's."""

import pytest

from fumehood import ApplyError, UsageError
from fumehood.runtimes.ids import is_host_root
from support.projects import on_main_targets
from support.trees import GIT, on_host, tree_of

pytestmark = on_main_targets

on_builtin = pytest.mark.not_on("runc", "runsc", "docker", reason="the host does this part")

OVERLAY = {"filesystem": {"workspace": "overlay"}}


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    on_host(folder, "mkdir src; seq 40 >a; echo b >b; echo c >src/c")
    return folder


@pytest.fixture
def box(open_box, work):
    return open_box(OVERLAY, workspace=work)


def sh(box, command):
    return box.run_command(command, check=True).stdout


def listed(changes):
    return changes.added, changes.modified, changes.deleted


@on_builtin
def test_edits_to_different_lines_merge_and_to_the_same_line_do_not(box, work):
    sh(box, "sed -i 2s/.*/inside/ a")
    on_host(work, "sed -i 38s/.*/outside/ a; chmod +x a")
    assert box.changes().apply().merged == ["a"]
    assert not box.changes()
    sh(box, "sed -i 2s/.*/again/ a")
    box.changes().apply()
    assert on_host(work, "test -x a; grep -n '[a-z]' a") == "2:again\n38:outside\n"

    sh(box, "sed -i 38s/.*/clash/ a; echo B >b")
    changes, before = box.changes(), tree_of(work)
    with pytest.raises(ApplyError) as caught:
        changes.apply(force=True)
    assert caught.value.conflicts == changes.conflicts == ["a"]
    assert tree_of(work) == before


@on_builtin
def test_what_was_ignored_at_the_start_lands_only_on_request(open_box, work):
    on_host(work, "printf '.venv\\n*.log\\n' >.gitignore; echo 1 >kept.log; echo 1 >src/old.log")
    on_host(work, f"git init -q; git add .; git add -f kept.log; {GIT} commit -qm first")
    box = open_box(OVERLAY, workspace=work)
    sh(box, "mkdir -p .venv/lib logs; touch .venv/lib/x logs/y.log sly; echo sly >>.gitignore")
    sh(box, "echo 2 >kept.log; rm -r src")
    changes = box.changes()
    assert listed(changes) == (["sly"], [".gitignore", "kept.log"], ["src/c"])
    assert changes.ignored == [".venv/lib/x", "logs/y.log", "src/old.log"]
    assert "y.log" not in changes.diff()
    assert "y.log" in changes.diff(ignored=True)
    changes.apply(["src", "."])
    assert on_host(work, "ls -d .v* logs src/* sly || true") == "sly\nsrc/old.log\n"

    changes = box.changes()
    assert not changes
    changes.apply("logs")
    assert ((work / "logs/y.log").exists(), (work / ".venv").exists()) == (True, False)
    box.changes().apply(ignored=True)
    assert ((work / ".venv/lib/x").exists(), (work / "src").exists()) == (True, False)
    assert box.changes().ignored == []


def test_the_hosts_later_changes_never_show_inside_or_in_the_review(box, work):
    sh(box, "cat src/c; mkdir d; echo 1 >d/old")
    box.changes().apply()
    on_host(work, "mv src ../away")
    sh(box, "mv d/old d/new")
    assert sh(box, "echo d/*; cat src/c") == "d/new\nc\n"
    assert listed(box.changes()) == (["d/new"], [], ["d/old"])


@on_builtin
def test_a_folder_that_holds_the_users_file_stays(box, work):
    sh(box, "mkdir -p src/deep; touch src/deep/x")
    box.changes().apply()
    on_host(work, "echo mine >src/deep/mine")
    sh(box, "rm -r src; echo file >src")
    with pytest.raises(ApplyError, match="src"):
        box.changes().apply()
    sh(box, "rm src")
    box.changes().apply()
    assert on_host(work, "find src -type f") == "src/deep/mine\n"


def test_what_a_patch_cannot_show_is_listed(box, work):
    sh(box, "mkdir empty; chmod 666 b; chmod 700 src; cp a tool; chmod 6755 tool")
    changes = box.changes()
    assert (changes.folders, changes.modes) == (["empty"], {"b": 0o666, "src": 0o700})
    changes.apply()
    assert on_host(work, "stat -c %a b src tool empty") == "666\n700\n755\n755\n"
    assert not box.changes()


def test_a_hidden_file_that_git_tracks_is_no_change(open_box, work):
    on_host(work, f"git init -q; git add .; {GIT} commit -qm first; echo secret | tee src/c >key")
    box = open_box(
        {"filesystem": {"workspace": "overlay", "hide": ["key", "src/c"]}}, workspace=work
    )
    assert sh(box, "cat src/c; git status -suno") == "c\n"
    box.run_command("rm -rf src key")
    assert not box.changes()


def test_a_forged_time_hides_no_edit(box):
    sh(box, "cp -p b /tmp/b; echo B >b; touch -r /tmp/b b")
    assert box.changes().modified == ["b"]


@on_builtin
def test_a_new_clone_brings_its_ci_files(box, work):
    sh(box, "git init -q clone; mkdir plain; touch clone/.gitlab-ci.yml plain/.gitlab-ci.yml")
    changes = box.changes()
    assert changes.protected == ["plain/.gitlab-ci.yml"]
    changes.apply(exclude="plain")
    assert (work / "clone/.gitlab-ci.yml").exists()


@on_builtin
def test_forks_are_applied_one_after_another(box, work):
    sh(box, "echo shared >new; sed -i 20s/.*/shared/ a")
    with box.fork() as one, box.fork() as other:
        sh(one, "sed -i 2s/.*/one/ a")
        sh(other, "sed -i 38s/.*/other/ a")
        one.changes().apply()
        other.changes().apply()
    assert on_host(work, "grep -h '[a-z]' a new") == "one\nshared\nother\nshared\n"


@on_builtin
def test_a_restore_can_undo_an_apply(box, work):
    before, start = tree_of(work), box.snapshot()
    sh(box, "echo B >b; echo new >new")
    box.changes().apply()
    box.restore(start)
    assert listed(box.changes()) == ([], ["b"], ["new"])
    box.changes().apply()
    assert tree_of(work) == before


def test_any_folder_is_compared_with_a_snapshot_or_the_start(box, work):
    sh(box, "mkdir /tmp/bed; echo 1 >/tmp/bed/f; ln -s bed /tmp/link; echo C >src/c")
    ready = box.snapshot()
    sh(box, "echo 2 >>/tmp/bed/f; touch /tmp/bed/g /tmp/other; echo B >b")
    box.changes().apply()
    changes = box.changes(since=ready, path="/tmp/link")
    assert listed(changes) == (["g"], ["f"], [])
    assert "--- a/f\n+++ b/f\n@@ -1 +1,2 @@\n 1\n+2\n" in changes.diff()
    with pytest.raises(UsageError, match="only for reading"):
        changes.apply()
    assert listed(box.changes(since=ready.id)) == ([], ["b"], [])
    box.restore(ready)
    assert listed(box.changes(path="src")) == ([], ["c"], [])
    assert box.changes(path="/tmp/bed").added == ["f"]
    with box.fork() as other:
        assert not other.changes(path="/tmp/bed")
    for path, why in (("/tmp/none", "no folder"), ("/dev/shm", "not tracked"), ("", "empty")):
        with pytest.raises(UsageError, match=why):
            box.changes(path=path)


def test_the_roots_own_files_are_compared(open_box):
    box = open_box({"user": "root", "filesystem": {"root": "overlay"}})
    if "Fix: use an image" in box.enforcement["filesystem.root"].detail:
        assert not is_host_root()
        assert not box.run_command("echo NEW=1 >>/usr/lib/os-release").ok
        sh(box, "echo new >/usr/local/bin/new")
        assert listed(box.changes(path="/usr/local")) == (["bin/new"], [], [])
        return
    gone = sh(box, "cd /usr/lib; find apt/methods -type f -o -type l").split()
    sh(box, "echo NEW=1 >>/usr/lib/os-release; rm -r /usr/lib/apt/methods")
    changes = box.changes(path="/usr/lib")
    assert gone
    assert listed(changes) == ([], ["os-release"], sorted(gone))
    assert changes.stat()["os-release"].added == 1
