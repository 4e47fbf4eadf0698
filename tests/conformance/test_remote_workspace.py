"""A read-write workspace on an engine that can mount no folder of this machine."""

import pytest

from fumehood import SandboxConfig, SandboxContext
from support import targets
from support.projects import assert_same_inside, live, named, person, run

pytestmark = pytest.mark.xdist_group("docker-debian")


@pytest.fixture
def open_remote(request):
    settings, boxes = targets.settings_for("remote-debian", request), []

    def open_one(policy, **more):
        boxes.append(SandboxContext(SandboxConfig(policy=policy, **settings, **more)))
        return boxes[-1]

    yield open_one
    for box in boxes:
        box.close()


def test_writes_reach_the_host_and_protected_ones_are_held(open_remote, project):
    box = open_remote("baseline", workspace=project)
    assert named(run(box, "put out/a 1; rm README; put .envrc evil")) == [".envrc"]
    assert (live(project / "out/a"), (project / "README").exists()) == ("1\n", False)
    person(project, "put out/b 2")
    assert run(box, "cat out/b .envrc").stdout == "2\nevil\n"
    box.files.write("last", "3")
    box.close()
    assert (live(project / "last"), (project / ".envrc").exists()) == ("3", False)
    assert box.held().added == [".envrc"]


def test_git_gives_what_it_gives_outside(open_remote, project):
    steps = [
        "git switch next; echo more >>README; git commit -am more; git push -u origin next",
        "host: git switch -q main; git config rerere.enabled true",
        "git merge next; git config rerere.enabled; git status -s",
    ]
    assert not any(assert_same_inside(open_remote, project, steps))
