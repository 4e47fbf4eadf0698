import errno
import os
import shutil
import subprocess

import pytest

from fumehood.base.settings.config import SandboxConfig
from fumehood.cli.checks.doctor import diagnose
from fumehood.policies.seccomp import profile
from fumehood.runtimes import select
from fumehood.runtimes.launcher import StepError, launch
from fumehood.runtimes.linux import causes
from fumehood.runtimes.linux.causes import HostFacts
from fumehood.runtimes.linux.rights import seccomp_step


@pytest.mark.parametrize(
    ("facts", "cause", "fix"),
    [
        (HostFacts(max_user_namespaces="0"), "turned off", "user.max_user_namespaces"),
        (HostFacts(unprivileged_userns_clone="0"), "ordinary users", "unprivileged_userns_clone"),
        (HostFacts(apparmor_restricts="1"), "AppArmor", "userns,"),
        (HostFacts(apparmor_restricts="1", is_root=True), "kernel refused", "chroot"),
        (HostFacts(in_container=True), "inside a container", "--security-opt"),
    ],
)
def test_a_refused_namespace_is_explained_by_the_host(facts, cause, fix):
    found = causes.of_step(StepError("own-ids", errno.EPERM, "/proc/self/uid_map"), facts)
    assert cause in found.detail
    assert fix in found.fix


@pytest.mark.parametrize(
    ("facts", "fix"),
    [
        (HostFacts(cgroup_version=1), "unified_cgroup_hierarchy"),
        (HostFacts(cgroup_version=2), "Delegate="),
        (HostFacts(in_container=True), "outer container"),
    ],
)
def test_a_missing_cgroup_is_explained_by_the_host(facts, fix):
    assert fix in causes.no_cgroup("memory", facts).fix


@pytest.mark.parametrize(
    "facts",
    [
        HostFacts(max_user_namespaces="0", cgroup_version=1),
        HostFacts(unprivileged_userns_clone="0"),
        HostFacts(apparmor_restricts="1"),
        HostFacts(in_container=True),
    ],
)
def test_each_remedy_has_one_command_to_paste(facts):
    refused = causes.of_step(StepError("own-ids", errno.EPERM, "/proc/self/uid_map"), facts)
    for cause in (refused, causes.no_cgroup("cpu", facts), causes.no_libseccomp(OSError())):
        (command,) = cause.fix.split("`")[1::2]
        assert command.split()[0] in ("sudo", "echo", "docker", "apt")
        subprocess.run(["sh", "-n", "-c", command], check=True)  # it is only parsed


def test_cruns_refusal_of_hybrid_cgroups_is_explained():
    assert "use runc" in causes.of_output("cgroups in hybrid mode not supported").fix


def test_doctor_starts_every_runtime(tmp_path):
    checks = diagnose(SandboxConfig(state_dir=tmp_path))[: len(select.LOCAL_RUNTIMES)]
    assert [(check.runtime, check.ok) for check in checks] == [
        (name, True) for name in select.LOCAL_RUNTIMES
    ]
    assert all(check.report["process_tracking"].detail for check in checks)
    assert os.listdir(tmp_path / "sandboxes") == []


def test_doctor_names_what_is_not_installed(tmp_path, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda n, **kw: None if n == "runsc" else which(n, **kw))
    check = diagnose(SandboxConfig(state_dir=tmp_path))[select.LOCAL_RUNTIMES.index("runsc")]
    assert (check.ok, check.report) == (False, None)
    assert check.detail.startswith("runsc is not installed")
    assert "apt install runsc" in check.fix


def test_a_damaged_cached_filter_is_compiled_again(tmp_path):
    rules = profile(os.uname().machine)
    step = seccomp_step(rules, tmp_path)
    (cached,) = (tmp_path / "cache").iterdir()
    cached.write_bytes(cached.read_bytes()[:-8])
    assert seccomp_step(rules, tmp_path) == step


@pytest.mark.parametrize("steps", [[("nonsense",)], [("bind", "too few")], [("clearenv",)]])
def test_the_launcher_refuses_a_malformed_list(steps, tmp_path):
    with pytest.raises(StepError, match="Invalid argument"):
        launch(steps, tmp_path / "log")
