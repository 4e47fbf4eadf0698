"""Ordinary callers and awkward hosts, each made for one program in namespaces of its own."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import platformdirs
import psutil
import pyseccomp
import pytest

import fumehood.policies
import fumehood.runtimes
import support.containers
from fumehood.policies.spec import Workspace
from fumehood.runtimes import select
from support.containers import CGROUP_LIMITS, make_spec
from support.images import root_folder

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to become others")

CONDA_PROGRAMS = Path(__file__).parents[2] / "scripts/conda-programs"
USER = 65534  # newuidmap serves only a user that has a name
AS_USER = f"setpriv --reuid {USER} --regid {USER} --clear-groups"
PROGRAM = """
import os, pickle, sys
from unittest import mock
from containers import holding, traces
from fumehood.policies.errors import StartError
from fumehood.runtimes import select
runtime, spec, state, script = pickle.load(sys.stdin.buffer)
select.start = mock.Mock(wraps=select.start)
try:
    with holding(runtime, spec, state) as box:
        result = box.sh(script), box.container.report, box.container.workspace_access
except StartError as error:
    result = error
assert not traces(select.start.call_args.args[2])
try:
    raise AssertionError(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    pickle.dump(result, sys.stdout.buffer)
"""
IMPORT = f"""
import os, pathlib
from fumehood.runtimes.images import fetch
from fumehood.runtimes.images import library
os.setgid({USER})
os.setuid({USER})
library.import_path("root", "localhost/own", pathlib.Path("state"))
"""


@pytest.fixture(scope="module")
def library():
    """Fumehood, where any user's Python can import it."""
    with tempfile.TemporaryDirectory() as folder:
        for package in (fumehood, fumehood.policies, fumehood.runtimes, platformdirs, psutil):
            shutil.copytree(package.__path__[0], f"{folder}/{package.__name__.replace('.', '/')}")
        for module in (pyseccomp, support.containers):
            shutil.copy(module.__file__, folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@pytest.fixture
def work():
    with tempfile.TemporaryDirectory() as home:
        folder = Path(home, "work")
        folder.mkdir()
        for path in (home, folder):
            os.chown(path, USER, USER)
        yield folder


@pytest.fixture
def attempt(library, work):
    def run(script="true", runtime="builtin", policy="baseline", setup=":", caller=AS_USER, **more):
        spec = make_spec(policy, work, processes=more.pop("processes", None))
        more.setdefault("optional", CGROUP_LIMITS | spec.optional)
        spec = replace(spec, **{"root": replace(spec.root, toolchains=()), **more})
        line = f'set -e; {setup}; exec {caller} /usr/bin/python3 -B -c "$0"'
        done = subprocess.run(
            ["unshare", "--mount", "sh", "-c", line, PROGRAM],
            input=pickle.dumps((runtime, spec, work.parent / "state", script)),
            env={"PYTHONPATH": library, "PATH": "/usr/bin:/bin:/usr/sbin:/sbin"},
            cwd=work.parent,
            stdout=subprocess.PIPE,
            check=True,
        )
        return pickle.loads(done.stdout)

    return run


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_an_ordinary_caller_gets_a_container(attempt, work, runtime):
    script = "touch f .envrc; chmod u+s f; id -u; grep CapEff /proc/self/status"
    output, report, _ = attempt(script, runtime, processes=64)
    assert output.split() == ["1000", "CapEff:", "0" * 16]
    assert ((work / "f").stat().st_uid, (work / "f").stat().st_mode & 0o4000) == (USER, 0)
    assert os.listdir(work) == ["f"]
    assert [control.name for control in report.not_enforced] == ["limits.memory"]
    assert "Fix: " in report["limits.memory"].detail


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_an_ordinary_callers_overlay_and_process_limit(attempt, work, runtime):
    script = "touch f && echo made; for n in $(seq 20); do sleep 60 & done; echo all"
    output, _, access = attempt(script, runtime, "restricted", processes=16)
    assert (access, os.listdir(work)) == ("overlayfs", [])
    assert "made" in output
    assert "all" not in output


@pytest.mark.parametrize("policy", ["restricted", "privileged"])
@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_an_ordinary_callers_hidden_file(attempt, work, runtime, policy):
    (work / "key").write_text("secret\n")
    os.chown(work / "key", USER, USER)
    script = "exec 2>&-; test -f key && echo file; cat key; echo x >>key && echo wrote"
    output, _, access = attempt(script, runtime, policy, hidden=(f"{work}/key",))
    # In a copy it is a read-only file, which root can write.
    assert output.split() == ["file", *["wrote"] * ("copy" in access and policy == "privileged")]
    assert (work / "key").read_text() == "secret\n"
    assert attempt(script, runtime, policy)[0].split() == ["file", "secret", "wrote"]


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_an_ordinary_callers_images(attempt, work, runtime):
    folder = shutil.copytree(root_folder("busybox"), work.parent / "root", symlinks=True)
    script = "whoami; touch f ~/f; touch /etc/f"
    output = attempt(script, runtime, root=str(folder))[0]
    assert output == "sandbox\ntouch: /etc/f: Read-only file system"
    subprocess.run([sys.executable, "-c", IMPORT], cwd=work.parent, check=True)
    script = "whoami && rm -r /bin/ls /usr && mkdir /usr && echo x >> /etc/passwd && ls /usr"
    assert attempt(script, runtime, "privileged", root="localhost/own")[0] == "root"


def test_an_image_that_cannot_be_id_mapped(attempt):
    setup = f"mkdir root; mount -t ramfs none root; cp -a {root_folder('busybox')}/. root"
    output, report, _ = attempt("whoami", setup=setup, caller="", root="./root")
    assert (output, report["user"].enforced) == ("sandbox", True)


def test_a_required_memory_limit_is_refused_without_a_cgroup(attempt):
    assert "limits.memory: no cgroup with the memory" in str(attempt(optional=frozenset()))


@pytest.mark.skipif(not shutil.which("newuidmap"), reason="needs uidmap")
@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_an_ordinary_callers_subordinate_ids_go_to_root_inside(attempt, runtime):
    script = "touch /tmp/f /usr/local/bin/f && chown 42:42 /tmp/f && find /tmp/f -printf %U"
    ranges = "mount --bind ids /etc/subuid; mount --bind ids /etc/subgid"
    setup = f"echo {USER}:3000000:65536 > ids; {ranges}"
    assert attempt(script, runtime, "privileged", setup)[0] == "42"
    if runtime != "runsc":
        assert attempt(script, runtime, "privileged", f": > ids; {ranges}")[0] == "0"


def test_a_mount_under_the_workspace_is_left_out_of_its_overlay(attempt, work):
    (work / "mounted").mkdir()
    setup = "mount -t tmpfs none work/mounted; touch work/mounted/inner"
    output, _, access = attempt("touch f; find . -type f", policy="restricted", setup=setup)
    assert (output, access, os.listdir(work)) == ("./f", "overlayfs", ["mounted"])


@pytest.mark.parametrize("caller", ["", AS_USER], ids=["root", "user"])
def test_a_state_folder_on_overlayfs_keeps_files_in_memory(attempt, work, caller):
    setup = (
        f"mkdir lower upper spare state; chown {USER if caller else 0} upper;"
        "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare none state"
    )
    (work / "old").write_text("kept\n")
    os.chown(work / "old", USER, USER)
    script = "echo new >> old; cat old; touch ~/f && whoami"
    how = {"caller": caller, "workspace": Workspace(str(work), "overlay")}
    for root in ({}, {"root": str(root_folder("busybox"))}):
        output, report, _ = attempt(
            script, setup=f"rm -rf lower upper spare state; {setup}", **how, **root
        )
        assert output.split() == ["kept", "new", "sandbox"]
        assert "one tmpfs" in report["limits.scratch"].detail
    assert (work / "old").read_text() == "kept\n"


@pytest.mark.parametrize("runtime", select.LOCAL_RUNTIMES)
def test_without_id_mapping_root_stands_in_for_the_owner(attempt, runtime):
    setup = "mount -t ramfs none work; chown 1234:1234 work"
    output, report, access = attempt("touch f && echo made", runtime, setup=setup, caller="")
    assert (output, report["user"].enforced) == ("made", True)
    # A copy needs no mapping, so commands keep an id of their own.
    assert (report["user"].detail == "uid 1234 on the host") == (access == "bind")
    assert access == ("disk copy" if runtime == "runsc" else "bind")


def test_without_id_mapping_roots_own_workspace_is_refused(attempt):
    error = attempt(setup="mount -t ramfs none work", caller="", optional=frozenset())
    assert "user: commands are uid 0 on the host" in str(error)


def test_user_namespaces_turned_off_are_named(attempt):
    # The setting belongs to the user namespace made here, not to the machine.
    off = "sh -c 'echo 0 > /proc/sys/user/max_user_namespaces; exec \"$@\"' -"
    error = attempt(caller=f"{AS_USER} unshare --map-root-user {off}")
    assert "user namespaces are turned off" in str(error)
    assert "max_user_namespaces=" in str(error)


def test_user_namespaces_turned_off_by_an_outer_sandbox_are_named(attempt):
    outer = f"{AS_USER} bwrap --dev-bind / / --unshare-user --disable-userns"
    assert "drop --disable-userns" in str(attempt(caller=outer))


def test_a_cpus_thermal_counters_are_masked(attempt):
    cpu = "/sys/devices/system/cpu/cpu0"
    setup = f"mount -t tmpfs none {cpu}; cd {cpu}; mkdir thermal_throttle other"
    setup += "; touch thermal_throttle/count other/count; cd $OLDPWD"
    script = f"cd {cpu}; ls */count"
    assert attempt(script, policy="privileged", setup=setup)[0].split() == ["other/count"]


def test_a_python_that_lacks_linuxs_newer_calls_can_make_them():
    python = subprocess.check_output([CONDA_PROGRAMS], text=True).strip() + "/python3.12"
    assert subprocess.run([python, "-c", "import os; os.memfd_create"], check=False).returncode
    code = (
        "import os, signal, subprocess, kernel_calls as k\n"
        "child = subprocess.Popen(['sleep', '60'])\n"
        "k.pidfd_send_signal(k.pidfd_open(child.pid), signal.SIGKILL)\n"
        "print(child.wait(), os.get_inheritable(k.memfd_create('a')))"
    )
    runtimes = CONDA_PROGRAMS.parents[1] / "runtimes"
    script = f"import sys; sys.path.append({str(runtimes)!r})\n{code}"
    assert subprocess.check_output([python, "-B", "-c", script], text=True) == "-9 False\n"


def test_runsc_finds_its_helpers_beside_it(attempt, work):
    """A stand-in for a release that has them. It fails as that does, or else says that it ran."""
    (helper := work.parent / "bin/gvisor-bin/gvisor_sentry").parent.mkdir(parents=True)
    (runsc := work.parent / "bin/runsc").write_text('#!/bin/sh\ncat "${0%/*}"/gvisor-bin/* >&2')
    helper.write_text("the helper was found")
    runsc.chmod(0o755)
    error = attempt(runtime="runsc", setup=f"PATH={runsc.parent}:$PATH")
    assert "the helper was found" in str(error)


def test_an_outer_container_that_covers_proc_is_named(attempt):
    setup = "mount --bind /dev/null /proc/uptime; export container=test"
    assert "inside a container" in str(attempt(setup=setup))


def test_a_missing_libseccomp_is_named(attempt):
    setup = "for f in /usr/lib/*/libseccomp.so.2; do mount --bind /dev/null $f; done"
    assert "apt install libseccomp2" in str(attempt(setup=setup))
