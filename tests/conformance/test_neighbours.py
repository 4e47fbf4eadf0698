"""What one sandbox does to its folders costs the loop that all sandboxes share next to nothing."""

import pytest

from support import hub_watch

WIDE = "mkdir a; (cd a; seq 3000 | xargs mkdir)"
MANY_HELD = "for n in $(seq 300); do mkdir -p p$n; echo x >p$n/.envrc; done"


@pytest.mark.not_on("crun", "runc", "podman", "busybox", reason="others share its way of sharing")
@pytest.mark.parametrize("mode", ["read-write", "overlay"])
def test_large_trees_are_not_worked_through_on_the_hub(open_box, tmp_path, mode):
    (workspace := tmp_path / "work").mkdir()
    policy = {"filesystem": {"workspace": mode}}
    box = open_box(policy, workspace=workspace, track_changes=True)
    box.start()
    with hub_watch.counting_calls() as steps:
        for script in (WIDE, "mv a b", MANY_HELD):
            box.run_command(script, check=True)
        box.changes()
    assert 0 < max(steps) < hub_watch.MOST_CALLS
