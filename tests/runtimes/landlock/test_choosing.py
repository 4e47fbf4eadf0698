"""When `auto` takes landlock, and what landlock refuses by name."""

import errno
import os
import warnings

import pytest

from fumehood import Policy, SandboxConfig, SandboxContext, StartError
from fumehood.runtimes import select
from fumehood.runtimes.adapter import Cause
from fumehood.runtimes.landlock import kernel
from fumehood.runtimes.launcher import StepError
from fumehood.runtimes.linux import causes, runtime
from fumehood.runtimes.linux.causes import HostFacts
from support.programs import fumehood

pytestmark = pytest.mark.filterwarnings("ignore::fumehood.EnforcementWarning")


@pytest.fixture
def fail_with(monkeypatch):
    """Makes the launcher of every runtime that needs namespaces fail."""
    monkeypatch.setattr(select, "_passed_over", set())
    monkeypatch.setattr(HostFacts, "read", HostFacts)

    def arrange(verb, number):
        def launch(*_):
            raise StepError(verb, number, "user namespace")

        monkeypatch.setattr(runtime, "launch", launch)

    return arrange


def runtime_for(policy="baseline", **settings):
    with SandboxContext(SandboxConfig(policy=policy, **settings)) as box:
        assert box.run_command("true").ok
        return box.enforcement.runtime


def test_it_is_taken_only_while_namespaces_are_refused(fail_with, monkeypatch):
    launch = runtime.launch
    fail_with("userns", errno.EPERM)
    with warnings.catch_warnings(record=True, action="always") as said:
        assert [runtime_for(), runtime_for()] == ["landlock"] * 2
    assert sum("a weaker tier" in str(each.message) for each in said) == 2
    monkeypatch.setattr(runtime, "launch", launch)
    assert runtime_for() == "builtin"


@pytest.mark.parametrize(
    ("verb", "number"), [("userns", errno.ENOSPC), ("fork", errno.ENOMEM), ("bind", errno.EACCES)]
)
def test_a_passing_failure_does_not_lead_to_it(fail_with, verb, number):
    fail_with(verb, number)
    with pytest.raises(StartError) as refusal:
        runtime_for()
    assert "landlock" not in str(refusal.value)


@pytest.mark.parametrize(
    ("error", "facts"),
    [
        (
            StepError("own-ids", errno.EPERM, "/proc/self/uid_map"),
            HostFacts(apparmor_restricts="1"),
        ),
        (StepError("private", errno.EACCES, "/"), HostFacts(apparmor_restricts="1")),
        (StepError("own-ids", errno.ENOSPC, "user namespace"), HostFacts(max_user_namespaces="0")),
        (StepError("mount", errno.EPERM, "root/proc"), HostFacts(in_container=True)),
    ],
)
def test_each_hosts_way_of_refusing_is_known(error, facts):
    assert causes.is_outright_refusal(error, facts)


@pytest.mark.parametrize("base", ["restricted", "none"])
def test_a_policy_must_accept_it(fail_with, base):
    fail_with("userns", errno.EPERM)
    optional = ["limits.scratch", "limits.memory", "limits.cpus", "limits.processes"]
    keys = {"extends": base, "enforcement": {"optional": optional}}
    for name in ("auto", "landlock"):
        with pytest.raises(StartError, match="allow_landlock = true"):
            runtime_for(keys, runtime=name)
    keys["enforcement"]["allow_landlock"] = True
    assert runtime_for(keys) == "landlock"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"image": "localhost/any:1"}, "cannot run an image"),
        ({"policy": Policy(user="root")}, "no root inside"),
        ({"policy": Policy(filesystem={"root": "overlay"})}, "no writable root"),
        ({"policy": Policy(limits={"scratch": "9MiB"}, filesystem={"scratch": "memory"})}, "disk"),
    ],
)
def test_what_it_lacks_is_refused_by_name(settings, named):
    with pytest.raises(StartError, match=named):
        runtime_for(runtime="landlock", **settings)


def test_policy_check_refuses_what_it_would():
    check = ("policy", "check", "--runtime", "landlock")
    codes = [fumehood(*check, name).returncode for name in ("baseline", "restricted")]
    assert codes == [0, 1]


def test_a_kernel_without_it_is_explained(monkeypatch):
    monkeypatch.setattr(kernel, "abi", lambda: Cause("Landlock is turned off", "turn it on"))
    with pytest.raises(StartError, match="Landlock is turned off"):
        runtime_for(runtime="landlock")


@pytest.mark.parametrize(("abi", "is_named"), [(4, True), (6, False)])
def test_the_report_names_what_this_landlock_lacks(monkeypatch, abi, is_named):
    if kernel.abi() < abi:
        pytest.skip("needs a later kernel")
    monkeypatch.setattr(kernel, "abi", lambda: abi)
    with SandboxContext(SandboxConfig(runtime="landlock")) as box:
        control = box.enforcement["namespaces"]
    assert (control.enforced, f"ABI {abi}" in control.detail) == (False, True)
    assert ("signals and abstract sockets" in control.detail) == is_named


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("owner", [None, 1234, 0])
def test_roots_commands_are_root_only_for_a_workspace_of_roots(tmp_path, owner):
    os.chown(tmp_path, owner or 0, owner or 0)
    workspace = None if owner is None else tmp_path
    with SandboxContext(SandboxConfig(runtime="landlock", workspace=workspace)) as box:
        uid = int(box.run_command("touch new && id -u", check=True).stdout)
        assert box.enforcement["user"].enforced == (uid != 0)
    assert uid != 0 if owner is None else uid == owner
