"""Git's changes in an overlay are reviewed and applied as refs and commits."""

import pytest

from support.git_projects import make_project, moves

pytestmark = pytest.mark.not_on("busybox", reason="that image has no git")


@pytest.fixture
def project(tmp_path, open_box):
    return make_project(tmp_path, open_box)


def test_commits_land_and_a_deleted_branch_needs_force(project):
    tip = project.host("git rev-parse keep")
    changes = project.review(
        "save gone; rm gone; save a; git branch -qD keep;"
        "git reflog expire --expire=now --all; git gc -q --prune=now"
    )
    assert moves(changes) == [
        ("refs/heads/keep", [], ["k"]),
        ("refs/heads/main", ["a", "gone"], []),
    ]
    assert (changes.added, changes.modified, changes.refs[0].is_lost) == ([], ["a"], True)
    assert project.host("git status --porcelain") == ""  # which rewrites the host's index

    applied = project.apply(changes)
    assert [ref.name for ref in applied.kept] == ["refs/heads/keep"]
    assert project.host("git rev-parse keep; git status --porcelain") == f"{tip}\n D gone"

    changes = project.review()
    assert moves(changes) == [("refs/heads/keep", [], ["k"])]
    project.apply(changes, force=True)
    project.assert_level()
    assert tip in project.host("git gc -q --prune=now; git log -g --format=%H")
