"""A root caller's sandboxes never share a uid on the host."""

import contextlib
import subprocess
import sys

import pytest

from fumehood import StartError
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.linux import identity
from support.containers import make_spec, new_site, running

HOLDER = """
import contextlib, pathlib, sys
from fumehood.runtimes.adapter import Site
from fumehood.runtimes.linux import identity
identity.ID_CLAIMS = pathlib.Path(sys.argv[1])
held, site = contextlib.ExitStack(), Site(pathlib.Path("/elsewhere"), "0")
print(*(identity.reserve_ids(site, held) for _ in range(100)), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def own_claims(tmp_path, monkeypatch):
    """For tests that take many ids, or need to know which are free."""
    monkeypatch.setattr(identity, "ID_CLAIMS", tmp_path / "ids.lock")
    return identity.ID_CLAIMS


def test_sandboxes_that_would_choose_the_same_ids_do_not(tmp_path):
    first = new_site(tmp_path / "one")
    twin = Site(tmp_path / "other", f"{int(first.sandbox_id, 16) + len(identity.UNUSED_IDS):x}")
    with running("builtin", make_spec(), first) as a, running("builtin", make_spec(), twin) as b:
        assert len({box.sh("cat /proc/self/uid_map").split()[1] for box in (a, b)}) == 2


def test_programs_share_no_ids_and_a_dead_ones_are_free(own_claims, tmp_path):
    site, pipes = Site(tmp_path, "0"), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", HOLDER, own_claims], **pipes) as other,
        contextlib.ExitStack() as held,
    ):
        theirs = set(map(int, other.stdout.readline().split()))
        ours = {identity.reserve_ids(site, held) for _ in range(100)}
        assert len(theirs | ours) == 200
        other.kill()
        other.wait()
        assert identity.reserve_ids(site, held) == min(theirs)


def test_ids_run_out_with_a_clear_error_and_come_back(own_claims, tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "UNUSED_IDS", identity.UNUSED_IDS[-1:])
    for _ in range(2):
        with (
            running("builtin", make_spec(), new_site(tmp_path)),
            pytest.raises(StartError, match="close some sandboxes"),
            running("builtin", make_spec(), new_site(tmp_path)),
        ):
            pass


def test_without_the_machines_file_the_state_folder_has_one(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(identity, "ID_CLAIMS", tmp_path / "missing/ids.lock")
    with contextlib.ExitStack() as held:
        assert len({identity.reserve_ids(Site(tmp_path, "0"), held) for _ in range(2)}) == 2
    assert "one state folder" in caplog.text
