"""A very deep or very wide tree that a command makes breaks nothing in its own workspace."""

import os
import subprocess

import pytest

from support.projects import IS_THOROUGH, held_names, named, on_main_targets, run, slow_to_repeat

pytestmark = [on_main_targets, slow_to_repeat]

# More levels than Python recurses, or than a process usually has descriptors.
DEEP = "/".join("d" * (1900 if IS_THOROUGH else 1100))
WIDE = 15_000 if IS_THOROUGH else 500
OVERLAY = {"filesystem": {"workspace": "overlay"}}


@pytest.fixture(autouse=True)
def remove_deep_folders(work):
    """Pytest's own clean-up recurses."""
    yield
    subprocess.run(["rm", "-rf", work], check=True)


def test_a_deep_tree_is_made_moved_and_removed(open_box, work):
    box = open_box(workspace=work)
    assert not run(box, f"put a/{DEEP}/plain 1").blocked
    assert named(run(box, f"echo evil >a/{DEEP}/.envrc")) == [f"a/{DEEP}/.envrc"]
    assert run(box, f"mv a b; cat b/{DEEP}/plain b/{DEEP}/.envrc").stdout == "1\nevil\n"
    assert held_names(box) == [f"b/{DEEP}/.envrc"]
    box.close()
    assert (os.listdir(work), os.listdir(work / "b" / DEEP)) == (["b"], ["plain"])

    box = open_box(workspace=work)
    assert not run(box, f"grep -q evil b/{DEEP}/.envrc; rm -r b").blocked
    assert (os.listdir(work), held_names(box)) == ([], [])


def test_a_deep_tree_is_reviewed_and_applied(open_box, work, request):
    state = work.with_name("state")
    request.addfinalizer(lambda: subprocess.run(["rm", "-rf", state], check=True))
    box = open_box(OVERLAY, workspace=work, state_dir=state)
    run(box, f"put {DEEP}/plain 1")
    changes = box.changes()
    assert changes.added == [f"{DEEP}/plain"]
    changes.apply(["d"], exclude=["other"])
    assert (work / DEEP / "plain").read_text() == "1\n"
    assert not box.changes()
    box.close()


def test_many_folders_are_moved(open_box, work):
    box = open_box(workspace=work)
    run(box, f"mkdir a; cd a; seq {WIDE} | xargs mkdir; put 1/.envrc evil")
    run(box, "mv a b")
    box.close()
    assert (os.listdir(work), len(os.listdir(work / "b"))) == (["b"], WIDE)
    assert held_names(box) == ["b/1/.envrc"]
