import os
import random
import shlex

import pytest

from fumehood import ApplyError, UsageError
from support.targets import ENGINES
from support.trees import GIT, on_host, tree_of

OVERLAY = {"filesystem": {"workspace": "overlay"}}
SEED = "mkdir -p d/e; seq 40 >a; echo b >b; echo c >d/c; printf '\\0\\1' >d/e/bin; ln -s a l"


@pytest.fixture
def work(tmp_path):
    (folder := tmp_path / "work").mkdir()
    on_host(folder, SEED)
    return folder


always_copy = pytest.mark.not_on(*ENGINES, reason="an engine always copies")


@pytest.fixture(params=[pytest.param("mounted", marks=always_copy), "copied"])
def overlay(request, open_box, work):
    keys = {"workspace": "overlay", "copy_workspace": request.param == "copied"}
    return lambda **more: open_box({"filesystem": keys | more}, workspace=work)


def sh(box, command):
    return box.run_command(command, check=True).stdout


def listed(changes):
    return changes.added, changes.modified, changes.deleted


def test_a_renamed_folder_survives_being_applied_twice(overlay, work):
    box = overlay()
    sh(box, "mv d moved; mv b renamed; chmod +x a")
    box.changes().apply()
    landed = tree_of(work)
    assert sh(box, "echo moved/*; cat moved/c renamed") == "moved/c moved/e\nc\nb\n"
    assert not box.changes()
    box.changes().apply()
    assert tree_of(work) == landed
    assert (work / "moved/c").read_text() == "c\n"


def test_review_apply_and_go_on(overlay, work):
    box, before = overlay(), tree_of(work)
    assert not box.changes()
    sh(box, "echo B >b; rm -r d/e; mkdir n; echo new >n/f; touch a")
    changes = box.changes()
    assert listed(changes) == (["n/f"], ["b"], ["d/e/bin"])
    assert "--- a/b\n+++ b/b\n@@ -1 +1 @@\n-b\n+B\n" in changes.diff()
    assert tree_of(work) == before

    sh(box, "echo C >b")
    changes.apply("b")
    assert (work / "b").read_text() == "B\n"
    assert listed(box.changes()) == (["n/f"], ["b"], ["d/e/bin"])
    box.changes().apply()
    assert not box.changes()
    sh(box, "rm n/f; echo D >b")
    changes = box.changes()
    box.close()
    changes.apply()
    assert ((work / "b").read_text(), os.listdir(work / "n")) == ("D\n", [])


def test_what_the_host_changed_is_refused(overlay, work):
    box = overlay()
    sh(box, "echo mine >b; echo mine >new; rm a; echo fine >d/c")
    on_host(work, "echo host >b; echo host >new; echo host >>a; echo host >other")
    changes, before = box.changes(), tree_of(work)
    with pytest.raises(ApplyError) as caught:
        changes.apply()
    assert caught.value.conflicts == ["a", "b", "new"]
    assert tree_of(work) == before
    changes.apply(exclude=caught.value.conflicts)
    assert tree_of(work) == before | {"d/c": (0o100644, b"fine\n")}


def test_an_empty_path_does_not_choose_everything(open_box, work):
    box = open_box(OVERLAY, workspace=work)
    sh(box, "echo B >b")
    for choice in ({"paths": ""}, {"exclude": [""]}):
        with pytest.raises(UsageError, match="empty"):
            box.changes().apply(**choice)
    assert (work / "b").read_text() == "b\n"


def test_apply_follows_no_link(overlay, work, tmp_path):
    box = overlay()
    sh(box, "echo x >d/e/new")
    changes = box.changes()
    on_host(work, "mv d/e ../outside; ln -s ../../outside d/e")
    with pytest.raises(ApplyError):
        changes.apply()
    assert os.listdir(tmp_path / "outside") == ["bin"]


def test_protected_paths_are_refused(overlay, work):
    box = overlay()
    sh(box, "echo x >d/.EnvRC; echo y >b; mkdir -p r/.git/objects r/.git/refs")
    sh(box, "cd r/.git; echo 'ref: refs/heads/a' >HEAD; printf '[core]\\nfsmonitor=x\\n' >config")
    changes = box.changes()
    assert changes.protected == ["d/.EnvRC", "r/.git/config"]
    with pytest.raises(ApplyError, match="EnvRC"):
        changes.apply()
    assert (work / "b").read_text() == "b\n"
    changes.apply(exclude=changes.protected)
    assert (work / "b").read_text() == "y\n"
    assert not (work / "r/.git/config").exists()


@pytest.mark.not_on("busybox", reason="needs git")
def test_a_commit_lands_and_stays_out_of_the_diff(overlay, work):
    on_host(work, f"git init -q; git add .; {GIT} commit -qm first")
    box = overlay()
    sh(box, f"echo 2 >b; {GIT} commit -qam second; git init -q nested")
    changes = box.changes()
    assert listed(changes) == ([], ["b"], [])
    assert ".git" not in changes.diff()
    changes.apply()
    assert on_host(work, "git fsck; git log --format=%s; git status -suno") == "second\nfirst\n"
    assert (work / "nested/.git/config").exists()


def test_hidden_paths_are_neither_seen_nor_deleted(overlay, work):
    on_host(work, "echo secret >key")
    box = overlay(hide=["key", "d/e"])
    assert "secret" not in box.run_command("cat key; echo 2 >b").stdout
    assert not box.run_command("cat d/e/bin").ok
    assert listed(box.changes()) == ([], ["b"], [])


@pytest.mark.differs("remote", "kubernetes", reason="a copy in scratch is always tracked")
def test_a_read_write_workspace_is_not_tracked_unasked(open_box, work):
    with pytest.raises(UsageError, match="track_changes"):
        open_box(workspace=work).changes()


def test_a_read_write_workspace_is_tracked_on_request(open_box, work):
    with pytest.raises(UsageError, match="fresh_per_command"):
        open_box(OVERLAY, workspace=work, fresh_per_command=True).changes()
    box = open_box(workspace=work, track_changes=True)
    sh(box, "echo B >b; rm d/c; touch a new")
    assert listed(box.changes()) == (["new"], ["b"], ["d/c"])
    assert "-b\n+B\n" in box.changes().diff()


def random_script(chance):
    names = ["a", "b", "l", "d", "d/c", "d/e", "d/e/bin", "n/m", "s p", 'q"\\\t\né', "-x"]
    steps = [
        "rm -rf {0}",
        "rm -rf {0}; mkdir -p {0}",
        "rm -rf {0}; ln -s nowhere {0}",
        "rm -rf {0}; : >{0}",
        "rm -rf {0}; printf 'x\\r\\ny' >{0}",
        "rm -rf {0}; printf '\\377\\0%s' {2} >{0}",
        "mkdir -p $(dirname {0} | head -1 | grep -x '[./a-z]*'); seq {2} >>{0}",
        "test -f {0} && sed -i '{2}d; 3s/^/z/' {0}",
        "test -f {0} && chmod 7{3}{3} {0}",
        "test -f {0} && mv -T {0} {1}",
    ]
    lines = []
    for _ in range(25):
        one, other = (shlex.quote(f"./{name}") for name in chance.sample(names, 2))
        lines.append(
            chance.choice(steps).format(one, other, chance.randint(1, 40), chance.choice("05"))
        )
    return "set +e\n" + "\n".join(lines) + "\ntrue"


@pytest.mark.not_on("busybox", reason="its tools differ from the host's, which give the answer")
@pytest.mark.parametrize("seed", range(2))
def test_applying_equals_running_directly(overlay, work, tmp_path, seed):
    box, chance = overlay(), random.Random(seed)
    on_host(tmp_path, "cp -a work direct; cp -a work patched")
    for _ in range(3):
        script = random_script(chance)
        on_host(tmp_path / "direct", script)
        sh(box, script)
        changes = box.changes()
        changes.apply()
        assert tree_of(work) == tree_of(tmp_path / "direct")
        on_host(tmp_path / "patched", "git apply --allow-empty", stdin=changes.diff())
        assert tree_of(tmp_path / "patched", True) == tree_of(work, True)
