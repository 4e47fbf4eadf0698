"""What a container sees of the host's files, and as whom."""

import os
import shutil
from dataclasses import replace

import pytest

from fumehood.policies.errors import StartError
from fumehood.policies.report import CONTROLS
from fumehood.policies.spec import Bind
from fumehood.runtimes import select
from fumehood.runtimes.linux.leftovers import marked
from support.containers import holding, make_spec, new_site, running

every_runtime = pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


@pytest.fixture
def site(tmp_path):
    return new_site(tmp_path / "state")


@pytest.fixture
def work(tmp_path):
    folder = tmp_path / "odd, name: é"
    (folder / "a/b").mkdir(parents=True)
    (folder / "a/b/hook").write_text("hook\n")
    (folder / "secret").write_text("secret\n")
    return folder


def hiding(spec, work):
    return replace(spec, hidden=(f"{work}/secret", f"{work}/a/b"))


PROBE = """exec 2>/dev/null
cat secret a/b/hook; touch a/new && echo made; mv a c; cat c/b/hook; echo x >> secret
"""


@every_runtime
@pytest.mark.parametrize("policy", ["baseline", "restricted"])
def test_hidden_paths_are_not_read_changed_or_moved(runtime, policy, site, work):
    spec = make_spec(policy, work)
    with holding(runtime, hiding(spec, work), site.state_dir) as box:
        assert box.sh(PROBE) == "made"
    assert [(work / name).read_text() for name in ("secret", "a/b/hook")] == ["secret\n", "hook\n"]
    shutil.rmtree(work / "c", ignore_errors=True)  # `mv` copies what it cannot rename
    with holding(runtime, spec, site.state_dir) as box:
        assert box.sh(PROBE).split() == ["secret", "hook", "made", "hook"]
    assert (work / "c").exists() == (policy == "baseline")


def test_a_link_in_the_workspace_never_redirects_a_mount(site, work, tmp_path):
    spec = hiding(make_spec(workspace=work), work)
    (work / "a").rename(tmp_path / "outside")
    (work / "a").symlink_to(tmp_path / "outside")
    with pytest.raises(StartError, match="symbolic link"):
        select.start("builtin", spec, site)


@every_runtime
def test_a_protected_link_is_kept_and_not_followed(runtime, site, work, tmp_path):
    (tmp_path / "outside").write_text("outside")
    (work / ".envrc").symlink_to(tmp_path / "outside")
    with holding(runtime, make_spec(workspace=work), site.state_dir) as box:
        assert "No such file" in box.sh("cat .envrc")
        assert box.sh("(echo x >.envrc) 2>&-; rm .envrc && echo removed") == "removed"
    assert (work / ".envrc").readlink() == tmp_path / "outside"
    assert (work / ".envrc").read_text() == "outside"


@every_runtime
def test_one_size_covers_scratch_folders_and_the_overlay(runtime, site, work):
    with running(runtime, make_spec("restricted", work, scratch=8 << 20), site) as box:
        fill = "dd if=/dev/zero bs=1M count=3 conv=fsync status=none of={}/f && echo fits"
        assert [box.sh(fill.format(folder)) for folder in ("/tmp", "/var/tmp")] == ["fits"] * 2
        assert "No space" in box.sh(fill.format("."))
        assert "No space" in box.sh("dd if=/dev/zero of=/dev/shm/f bs=1M count=9; rm /dev/shm/f")
        assert box.sh("rm /tmp/f; " + fill.format(".")) == "fits"


@every_runtime
def test_processes_share_semaphores(runtime, site):
    pool = "m.get_context('forkserver').Pool(2).map(abs, [-1, -2])"
    with running(runtime, make_spec(), site) as box:
        box.container.stream.settimeout(30)
        assert box.sh(f'python3 -c "import multiprocessing as m; print({pool})"') == "[1, 2]"


@every_runtime
def test_a_writable_root_is_thrown_away(runtime, site):
    name = f"/usr/local/bin/{site.sandbox_id}"
    with running(runtime, make_spec("privileged"), site) as box:
        assert box.sh(f"touch {name} /etc/new /new && id -u") == "0"
    assert not os.path.exists(name)


@every_runtime
@pytest.mark.parametrize("policy", ["baseline", "privileged"])
def test_the_seccomp_filter_is_loaded(runtime, policy, site):
    spec, script = make_spec(policy), "unshare --user true && echo made"
    with running(runtime, spec, site) as box:
        assert "not permitted" in box.sh(script)
    lax = replace(spec, seccomp={"defaultAction": "SCMP_ACT_ALLOW"}, optional=frozenset(CONTROLS))
    with running(runtime, lax, site) as box:
        assert box.sh(script) == "made"


@pytest.mark.parametrize("runtime", ["builtin", "crun", "runc"])
def test_no_descriptor_of_the_caller_gets_in(runtime, site, tmp_path):
    leak = os.open(tmp_path, os.O_RDONLY)
    os.set_inheritable(leak, True)
    with running(runtime, make_spec(), site) as box:
        assert box.sh("ls /proc/$$/fd").split() == ["0", "1", "2"]
        if os.geteuid() == 0:
            guest = f"/proc/{marked(site)[-1].pid}/fd"
            assert str(tmp_path) not in [os.readlink(f"{guest}/{n}") for n in os.listdir(guest)]
    os.close(leak)


@as_root
@every_runtime
@pytest.mark.parametrize("owner", [0, 1234])
def test_new_files_belong_to_the_workspaces_owner(runtime, owner, site, work):
    os.chown(work, owner, owner)
    os.chown(work / "secret", owner, 4321)
    with holding(runtime, make_spec(workspace=work), site.state_dir) as box:
        box.sh("echo more >> secret; mkdir d; touch d/f; chmod 6755 d/f")
    made = (work / "d/f").stat()
    assert (made.st_uid, made.st_gid, made.st_mode & 0o6000) == (owner, owner, 0)
    assert (work / "secret").read_text() == "secret\nmore\n"


@as_root
def test_a_private_folder_of_roots_is_readable_and_a_public_one_keeps_its_secrets(site, work):
    (work / "secret").chmod(0o600)
    spec = replace(make_spec(), binds=(Bind(str(work), "/private"), Bind("/etc", "/public")))
    with running("builtin", spec, site) as box:
        assert box.sh("cat /private/secret") == "secret"
        assert "Permission denied" in box.sh("head -c0 /public/shadow")


@as_root
@pytest.mark.parametrize("runtime", ["builtin", "crun", "runc"])
def test_root_inside_has_a_range_of_ids_and_none_is_the_hosts(runtime, site):
    with running(runtime, make_spec("privileged"), site) as box:
        assert box.sh("cd /tmp; touch f; chown 42:65534 f; stat -c %u:%g f") == "42:65534"
        assert min(map(int, box.sh("cat /proc/self/uid_map").split()[1::3])) > 2**30
