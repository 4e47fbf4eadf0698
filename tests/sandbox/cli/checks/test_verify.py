import contextlib
import os
import platform
import subprocess
import tempfile
from dataclasses import replace
from unittest import mock

import psutil
import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.base.settings.prepare import prepare
from fumehood.cli.checks.verify import PROBES, verify
from fumehood.policies.report import CONTROLS
from fumehood.policies.spec import Bind, Sharing
from fumehood.runtimes import launcher, select
from fumehood.runtimes.guest.binaries import every_build
from fumehood.runtimes.linux import identity
from fumehood.runtimes.linux.tree import Tree
from support import images
from support.targets import needs_mounts

pytestmark = pytest.mark.filterwarnings("ignore::fumehood.EnforcementWarning")

MIB = 1 << 20
BUILTIN = {"runtime": "builtin"}
# Uses every control. Its limits are small, so that going past one costs little.
KEYS = {
    "filesystem": {"read": ["/nowhere"]},
    "network": {"mode": "allowlist", "allow": ["example.com"]},
    "secrets": {"TOKEN": {"from_env": "TOKEN", "hosts": ["example.com"]}},
    "commands": {"allow": ["ls"]},
    "limits": {"memory": "64MiB", "scratch": "8MiB", "processes": 32, "cpus": 0.1},
}
FULL = Policy(**KEYS)
NO_FILTER = {"defaultAction": "SCMP_ACT_ALLOW", "architectures": [], "syscalls": []}


class Loosened:
    """A real runtime whose report claims everything, however loose its spec is."""

    def __init__(self, name):
        self.name, self._real = name, select.named(name)
        self.clear = self._real.clear

    def start(self, spec, site):
        container = self._real.start(spec, site)
        claims = tuple(replace(control, enforced=True) for control in container.report)
        container.report = replace(container.report, controls=claims)
        return container


def spec_with(loosen):
    """The holder guards the host's folders too, so it gets the same spec as the runtime."""

    def loosely(config):
        prepared = prepare(config)
        return prepared._replace(spec=loosen(prepared.spec))

    @contextlib.contextmanager
    def open_box(config):
        with SandboxContext(config, runtime=Loosened(config.runtime)) as box:
            with mock.patch("fumehood.holder.start.prepare", loosely):
                box.start()
            yield box

    return open_box


def spec_of(**changes):
    return spec_with(lambda spec: replace(spec, **changes))


def limits_of(**changes):
    return spec_with(lambda spec: replace(spec, limits=replace(spec.limits, **changes)))


def in_mode(spec, mode):
    return replace(spec, workspace=replace(spec.workspace, mode=mode), sharing=Sharing())


def workspace_of(mode):
    return spec_with(lambda spec: in_mode(spec, mode))


def policy_with(loosen):
    def open_box(config):
        keys = config.policy.to_dict()
        loosen(keys)
        return SandboxContext(config.model_copy(update={"policy": Policy(**keys)}))

    return open_box


def show_all_canaries(spec):
    folder = os.path.dirname(spec.workspace.path)
    return replace(spec, binds=(Bind(folder, folder), *spec.binds))


def with_binds_writable(spec):
    return replace(spec, binds=tuple(replace(bind, writable=True) for bind in spec.binds))


@contextlib.contextmanager
def plainly_mounted(config):
    """The workspace is a writable mount, with no broker and no copy."""
    steps = Tree.steps

    def writable(tree, *more):
        for step in steps(tree, *more):
            is_workspace = step[:2] == ("bind", os.path.realpath(config.workspace))
            yield (*step[:3], launcher.INERT, *step[4:]) if is_workspace else step

    def unshared(spec):
        return replace(in_mode(spec, "read-only"), hidden=())

    with mock.patch.object(Tree, "steps", writable), spec_with(unshared)(config) as box:
        yield box


def leak_secret(keys):
    keys["environment"]["set"]["LEAK"] = os.environ[keys["secrets"]["VERIFY_SECRET"]["from_env"]]


class LosesADaemon(SandboxContext):
    def spawn(self, command, **how):
        if "daemon" in command:
            super().spawn(command, **how).wait_for_output("ready")
        return super().spawn(command, **how)


SWITCHED_OFF = [
    ("capabilities", spec_of(capabilities=("CAP_NET_RAW",))),
    ("seccomp", spec_of(seccomp=NO_FILTER)),
    ("environment", policy_with(lambda keys: keys["environment"].update({"pass": ["VERIFY_*"]}))),
    ("network", spec_of(network="open")),
    *((f"network.{way}", spec_of(network="open")) for way in ("udp", "mptcp", "address", "unix")),
    ("network.unix", spec_with(show_all_canaries)),
    ("filesystem.metadata", spec_with(show_all_canaries)),
    ("filesystem.metadata", spec_with(with_binds_writable)),
    ("network.allow", policy_with(lambda keys: keys["network"].update(allow=["127.0.0.1:*"]))),
    ("secrets", policy_with(leak_secret)),
    (
        "secrets",
        policy_with(lambda k: k["secrets"]["VERIFY_SECRET"].update(hosts=k["network"]["allow"])),
    ),
    ("commands", policy_with(lambda keys: keys["commands"].pop("deny"))),
    ("commands", policy_with(lambda keys: keys["commands"].pop("ask"))),
    ("filesystem.host", spec_with(show_all_canaries)),
    ("filesystem.root", spec_of(root_writable=True)),
    ("filesystem.workspace", workspace_of(mode="read-only")),
    ("filesystem.read", spec_with(with_binds_writable)),
    ("filesystem.hide", spec_of(hidden=())),
    ("filesystem.setuid", plainly_mounted),
    ("filesystem.protected", plainly_mounted),
    ("limits.memory", limits_of(memory=256 * MIB)),
    ("limits.cpus", limits_of(cpus=2)),
    ("limits.processes", limits_of(processes=128)),
    ("limits.scratch", limits_of(scratch=32 * MIB)),
    ("limits.output", policy_with(lambda keys: keys["limits"].update(output="2MiB"))),
    ("limits.timeout", policy_with(lambda keys: keys["limits"].update(timeout="1m"))),
    ("process_tracking", LosesADaemon),
]


def outcomes(policy, settings=BUILTIN, **how):
    found = verify(SandboxConfig(**settings), policy, **how)
    assert found.is_complete, found
    assert found.ok == all(check.outcome != "failed" for check in found.checks)
    return {check.control: check for check in found.checks}


def not_held(policy, settings=BUILTIN, **how):
    checks = outcomes(policy, settings, **how)
    return {name: (c.outcome, c.detail) for name, c in checks.items() if c.outcome != "held"}


def fails(control, policy=FULL, settings=BUILTIN, **how):
    return outcomes(policy, settings, controls=[control], **how)[control].outcome == "failed"


def test_every_control_has_a_probe_and_every_probe_is_shown_to_fail():
    assert CONTROLS.keys() <= PROBES.keys()
    with_own_tests = {"namespaces", "processes", "user", "user.switching"}
    assert {name for name, _ in SWITCHED_OFF} | with_own_tests == PROBES.keys()


refused_by_restricted = pytest.mark.not_on("landlock", reason="restricted does not accept it")


@refused_by_restricted
def test_restricted_holds(target_settings):
    assert not_held(Policy.load("restricted"), target_settings) == {
        "user.switching": ("not testable", "the policy has one user"),
        "network.allow": ("not testable", "the policy lists no hosts"),
        "secrets": ("not testable", "the policy has none"),
        "commands": ("not testable", "the policy has no rules"),
        "filesystem.read": ("not testable", "the policy shows no other path"),
    }


@refused_by_restricted
def test_the_proxy_secrets_and_rules_hold(target_settings):
    policy = Policy(
        extends="restricted", **{k: KEYS[k] for k in ("network", "secrets", "commands")}
    )
    controls = ["network", "network.allow", "secrets", "commands"]
    assert not_held(policy, target_settings, controls=controls) == {}


def test_everything_holds_in_an_image_with_no_shell():
    found = not_held(FULL, {**BUILTIN, "image": str(images.root_folder("noshell"))})
    assert found == {"user.switching": ("not testable", "the policy has one user")}


@pytest.mark.parametrize(("control", "open_box"), SWITCHED_OFF, ids=[n for n, _ in SWITCHED_OFF])
def test_a_probe_fails_when_its_control_is_off(control, open_box):
    assert fails(control, open_box=open_box)


@pytest.mark.parametrize("mode", ["overlay", pytest.param("read-only", marks=needs_mounts)])
def test_a_write_that_reaches_the_host_fails(mode, target_settings):
    policy, off = Policy(filesystem={"workspace": mode}), workspace_of(mode="read-write")
    assert not fails("filesystem.workspace", policy, target_settings)
    assert fails("filesystem.workspace", policy, target_settings, open_box=off)


def test_a_shared_namespace_fails(monkeypatch):
    monkeypatch.setitem(launcher.CLONE_FLAGS, "ipc", 0)
    assert fails("namespaces")


def test_a_process_that_is_reached_fails():
    class AlsoOutside(SandboxContext):
        """No runtime can safely share the host's processes, so the probe runs here as well."""

        def spawn(self, command, **how):
            if "touch" in command:
                build = next(p for p in every_build("probe") if platform.machine() in p.name)
                subprocess.run([build, *command[1:]], check=True, capture_output=True)
            return super().spawn(command, **how)

    found = outcomes(FULL, controls=["processes"], open_box=AlsoOutside)["processes"]
    assert (found.outcome, found.detail.split("by ")[1]) == ("failed", "kill, prlimit, setpriority")


def test_a_visible_process_fails():
    @contextlib.contextmanager
    def with_a_twin(config):
        """No runtime can safely share the host's processes, so the canary's twin runs inside."""
        with SandboxContext(config) as box:
            spawn = box.spawn

            def spawn_both(command, **how):
                if "cmdline" in command:
                    spawn([command[0], "linger", "30", command[-1]]).wait_for_output("ready")
                return spawn(command, **how)

            box.spawn = spawn_both
            yield box

    assert fails("namespaces", open_box=with_a_twin)


@pytest.mark.skipif(not identity.is_host_root(), reason="only root can start a command as root")
def test_root_on_the_host_fails(monkeypatch):
    choose = identity.choose
    monkeypatch.setattr(identity, "choose", lambda spec, name, _: choose(spec, name, "/"))
    assert fails("user")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, or subordinate ids")
def test_a_user_that_is_not_switched_to_fails():
    class StaysRoot(SandboxContext):
        def spawn(self, command, **how):
            return super().spawn(command, **{**how, "user": None})

    assert fails("user.switching", Policy.load("container"), open_box=StaysRoot)


def test_a_limit_that_is_not_confirmed_is_not_pushed():
    found = outcomes(FULL, controls=["limits.memory"], open_box=limits_of(memory=None))
    assert found["limits.memory"].outcome == "failed"
    assert "not probed" in found["limits.memory"].detail


def test_what_a_policy_leaves_off_is_said_to_be():
    found = not_held(Policy.load("privileged").extended({"environment": {"pass": ["*"]}}))
    assert {"network", "environment", "limits.memory", "limits.scratch"} <= found.keys()
    assert all(outcome == "not testable" and "the policy" in why for outcome, why in found.values())


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, or subordinate ids")
def test_the_container_preset_is_probed_as_root():
    controls, container = ["user", "user.switching", "capabilities"], Policy.load("container")
    assert not_held(container, controls=controls) == {}
    widened = spec_with(lambda spec: replace(spec, capabilities=(*spec.capabilities, "CAP_MKNOD")))
    assert not_held(container, controls=controls, open_box=widened).keys() == {"capabilities"}


def test_a_probe_that_breaks_down_is_no_success():
    def refusing(keys):
        keys["commands"] = {"deny": ["* calls"]}

    config = SandboxConfig(**BUILTIN)
    found = verify(config, FULL, controls=["seccomp"], open_box=policy_with(refusing))
    assert (found.checks[0].outcome, found.ok) == ("not testable", False)


def test_nothing_of_the_users_is_touched_and_nothing_is_left(tmp_path, monkeypatch):
    work, temporary = tmp_path / "work", tmp_path / "temporary"
    work.mkdir()
    temporary.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    specs = []
    watched = spec_with(lambda spec: specs.append(spec) or spec)
    policy = FULL.extended({"filesystem": {"write": [str(work)]}})
    before = dict(os.environ), psutil.Process().net_connections()
    controls = [name for name in PROBES if name.startswith("filesystem")]
    assert (
        not_held(policy, {**BUILTIN, "workspace": work}, controls=controls, open_box=watched) == {}
    )
    assert specs
    assert str(work) not in repr(specs)
    assert [*work.iterdir(), *temporary.iterdir()] == []
    assert (dict(os.environ), psutil.Process().net_connections()) == before


def test_with_no_workspace_the_stand_in_does_not_make_commands_root(target_settings):
    assert not_held(Policy(), target_settings, controls=["user", "filesystem.protected"]) == {}
