"""Each way to start or loosen a sandbox meets the ceiling, and works once that is lifted."""

import json
import os
import pwd
import re
import subprocess

import pytest

from fumehood import (
    ComposeError,
    ComposeProject,
    Policy,
    PolicyError,
    SandboxConfig,
    SandboxContext,
    StoppedSandbox,
)
from fumehood.base.settings import ceilings, locations
from fumehood.base.settings.config import settings_of
from fumehood.learning.learner import Learner
from fumehood.learning.origin import origin_of
from fumehood.learning.trials import Trials
from fumehood.state.folder import open_store
from support.programs import fumehood
from support.web import ADDRESS


def refused(text, error=PolicyError):
    return pytest.raises(error, match=re.escape(text))


def refusals(policy, **settings):
    """Those of a start, with no start."""
    config = SandboxConfig(policy=Policy(**policy), **settings)
    return "\n".join(ceilings.in_force().refusals_of(settings_of(config)))


def test_a_looser_policy_is_refused_with_the_key_and_the_line(ceiling, open_builtin):
    ceiling(
        'user = "root"', "[network]", "allow = [", '  "*.a.test",', "]", "[limits]", 'output = "1M"'
    )
    loose = {"user": "image", "network": {"allow": ["b.test"]}}
    with pytest.raises(PolicyError) as error:
        open_builtin(loose).start()
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        ceiling.at(1, "user") + "this runs as root, and can gain privileges",
        ceiling.at(3, "network.allow") + "this may connect to b.test",
        ceiling.at(7, "limits.output") + "this raises output from 1MiB to 64MiB",
    ]
    tight = {"network": {"allow": ["x.a.test:443"]}, "limits": {"output": "1K", "timeout": "1h"}}
    assert open_builtin(tight).run_command("true").ok
    assert open_builtin(str(ceiling.path)).run_command("id -u").stdout == "0\n"
    ceiling.lift()
    assert open_builtin(loose).run_command("true").ok


def test_the_line_is_that_of_the_file_in_the_chain_which_says_no(ceiling):
    base = ceiling.path.with_name("base.toml")
    base.write_text('[commands]\ndeny = [\n  "git push",\n]\n[limits]\ntimeout = "1h"\n')
    ceiling("", 'extends = "base.toml"')
    assert refusals({"filesystem": {"root": "overlay"}}).splitlines() == [
        ceiling.at(2, "filesystem.root")
        + "this has a writable root (the ceiling does not set this key, so its default holds)",
        f"{base}, line 6: limits.max_timeout: this has no max_timeout limit",
        f"{base}, line 3: commands.deny: the ceiling denies git push, and this does not",
    ]


def test_the_machines_ceiling_and_the_variables_both_apply(ceiling, tmp_path, monkeypatch):
    (own := tmp_path / "ceiling.toml").write_text('network.allow = ["a.test", "b.test"]')
    monkeypatch.setattr(locations, "MACHINE_CEILING", str(own))
    ceiling('network.allow = ["b.test", "c.test"]')
    said = [refusals({"network": {"allow": [f"{name}.test"]}}).split(",")[0] for name in "abc"]
    assert said == [str(ceiling.path), "", str(own)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "sets nothing"),
        ("[network", "not valid TOML"),
        ('[network]\nalow = ["a.test"]', "line 2: network.alow: unknown key"),
        ('extends = "gone.toml"', "there is no policy file"),
        ('runtimes = ["builtin"]', "It belongs under [ceiling]"),
        ('[ceiling]\nruntimes = ["gvisor"]', "line 2: ceiling.runtimes: 'gvisor' is not a runtime"),
        ('[ceiling]\nruntimes = "builtin"', "must be a list"),
        ('[ceiling]\nworkspaces = ["/home/*/src"]', "use no wildcard"),
        ('[ceiling]\napprove = ["host"]', 'Did you mean "hosts"'),
        ('[ceiling]\nsyslog = "logs.test"', "is not a syslog address"),
    ],
)
def test_one_that_cannot_be_read_refuses_everything(ceiling, open_builtin, text, cause):
    running = open_builtin()
    running.start()
    ceiling(text or "")
    if text is None:
        ceiling.path.unlink()
    for call in (open_builtin("restricted").start, lambda: running.allow("a.test")):
        with pytest.raises(PolicyError, match=f"everything is refused: .*{re.escape(cause)}"):
            call()


def test_the_machines_ceiling_is_not_taken_for_absent_when_it_is_broken(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("gone")
    os.mkfifo(tmp_path / "pipe")
    for name in ("link", "link/ceiling.toml", "pipe", "."):
        monkeypatch.setattr(locations, "MACHINE_CEILING", f"{tmp_path}/{name}")
        with refused("everything is refused"):
            ceilings.in_force()
    monkeypatch.setattr(locations, "MACHINE_CEILING", f"{tmp_path}/none/ceiling.toml")
    assert not ceilings.in_force().each


def test_flags_are_bound_and_cached_settings_meet_the_ceiling_of_the_moment(ceiling, state_dir):
    run = ("run", "--no-workspace", "--allow-host", "a.test", "--", "true")
    ceiling('network.allow = ["a.test"]')
    assert fumehood(*run).returncode == 0
    assert list(state_dir.glob("cache/settings/*"))
    ceiling('network.allow = ["b.test"]')
    done = fumehood(*run)
    assert (done.returncode, ceiling.at(1, "network.allow") in done.stderr) == (125, True)


def test_policy_check_and_show_tell_of_it(ceiling):
    ceiling('user = "default"', 'ceiling.runtimes = ["builtin"]')
    checked = json.loads(fumehood("policy", "check", "--json", "container").stdout)
    assert (checked["ok"], ceiling.at(1, "user") in checked["error"]) == (False, True)
    assert [(c["file"], c["runtimes"]) for c in checked["ceilings"]] == [
        (str(ceiling.path), ["builtin"])
    ]
    shown = fumehood("policy", "show", "container").stdout
    assert f"# ceiling: {ceiling.path}\n# refused: {ceiling.at(1, 'user')}" in shown
    ceiling.lift()
    assert "table of" in fumehood("policy", "check", ceiling.path).stderr


def test_the_runtime_is_bound_and_auto_keeps_to_the_list(ceiling, open_builtin):
    assert open_builtin(runtime="auto").enforcement.runtime == "builtin"
    ceiling("[ceiling]", 'runtimes = ["crun"]')
    with refused(ceiling.at(2, "runtime") + "this runs on builtin; the ceiling allows crun"):
        open_builtin().start()
    assert open_builtin(runtime="auto").enforcement.runtime == "crun"
    ceiling("ceiling.runtimes = []")
    assert "allows no runtime" in refusals({})


def test_where_a_workspace_may_be(ceiling, tmp_path, open_builtin):
    for name in ("src/a/.git/hooks", "src/a/private", "src-2"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "src/out").symlink_to(tmp_path / "src-2")
    ceiling('filesystem.hide = ["private/"]', f'ceiling.workspaces = ["{tmp_path}/src"]')
    own = {"extends": ceiling.path}
    assert open_builtin(own, workspace=tmp_path / "src/a").run_command("true").ok
    with refused(ceiling.at(2, "workspace")):
        open_builtin(own, workspace=tmp_path / "src-2").start()
    assert "lies outside" in refusals(own, workspace=tmp_path / "src/out")
    assert "is protected" in refusals(own, workspace=tmp_path / "src/a/.git/hooks")
    assert "private/ hides" in refusals(own, workspace=tmp_path / "src/a/private")
    assert ceiling.at(2, "image") in refusals(own, image=tmp_path / "src-2")
    assert refusals(own) == ""
    ceiling.lift()
    assert open_builtin(own, workspace=tmp_path / "src-2").run_command("true").ok


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home that the account's entry names too."""
    for name in (".ssh/id", ".cargo/credentials.toml", ".cargo/registry/a", "data/a"):
        (path := tmp_path / "home" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("text")
    entry = list(pwd.getpwuid(os.geteuid()))
    entry[5] = str(tmp_path / "home")
    monkeypatch.setattr(pwd, "getpwuid", lambda _: pwd.struct_passwd(entry))
    monkeypatch.setattr("fumehood.runtimes.host.homes._account_homes", lambda _: [entry[5]])
    monkeypatch.setenv("HOME", entry[5])
    return tmp_path / "home"


def reading(*paths, **keys):
    return {"filesystem": {"read": list(map(str, paths)), **keys}}


def test_a_part_of_a_home_shows_no_credential_that_the_whole_hides(ceiling, home):
    ceiling('filesystem.read = ["~"]', 'ceiling.workspaces = ["~"]')
    for path in ("~/.ssh", "~/.ssh/id", "~/.cargo"):
        assert "credentials" in refusals(reading(path))
    assert refusals(reading("~/data", "~/.cargo/registry"), workspace=home / "data") == ""
    assert refusals(reading("~/.cargo", hide=["credentials.toml"])) == ""
    assert "credentials" in refusals({}, workspace=home / ".ssh")


def test_a_part_of_a_repository_shows_no_token_that_the_whole_hides(ceiling, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    ceiling(f'filesystem.read = ["{tmp_path}"]')
    assert refusals(reading(tmp_path / ".git/config")) == ""
    with (tmp_path / ".git/config").open("a") as config:
        config.write('[remote "origin"]\nurl = https://me:password@a.test/a\n')
    assert "credentials" in refusals(reading(tmp_path / ".git/config"))


def test_neither_a_link_nor_home_moves_what_the_ceiling_grants(
    ceiling, home, tmp_path, monkeypatch
):
    (outside := tmp_path / "outside/data").mkdir(parents=True)
    (home / "data/link").symlink_to(outside)
    (home / "mine").symlink_to(outside)
    ceiling('filesystem.read = ["~/data"]')
    assert refusals(reading("~/data/a")) == ""
    assert ceiling.at(1, "filesystem.read") in refusals(reading("~/data/link"))
    monkeypatch.setenv("HOME", str(outside.parent))
    assert ceiling.at(1, "filesystem.read") in refusals(reading("~/data"))
    ceiling('filesystem.read = ["~/mine"]')
    assert refusals(reading(outside)) == ""  # the link is that of the ceiling's owner
    if os.geteuid() == 0:
        os.lchown(home / "mine", 1234, 1234)
        assert ceiling.at(1, "filesystem.read") in refusals(reading(outside))


def test_naming_a_path_lifts_no_protection_that_the_ceiling_keeps(ceiling, tmp_path, open_builtin):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    subprocess.run(["git", "-C", tmp_path, "config", "core.hooksPath", "scripts"], check=True)
    (tmp_path / "scripts").mkdir()
    ceiling()
    assert "is protected" in refusals({"filesystem": {"write": [".git/hooks"]}}, workspace=tmp_path)
    for is_written in (False, True):
        with open_builtin({"filesystem": {"write": ["scripts"]}}, workspace=tmp_path) as box:
            assert box.run_command("echo x > scripts/pre-push").ok
        assert (tmp_path / "scripts/pre-push").exists() == is_written
        ceiling(f'filesystem.write = ["{tmp_path}/scripts"]')


def test_no_sandbox_changes_the_ceiling(ceiling, open_builtin):
    ceiling()
    for is_kept in (True, False):
        with open_builtin(workspace=ceiling.path.parent) as box:
            assert box.run_command("echo 'user = \"root\"' >> ceiling.toml").ok
        assert ("root" not in ceiling.path.read_text()) == is_kept
        if is_kept:
            box.held().discard()
            ceiling.lift()


def test_hosts_that_are_allowed_later(ceiling, open_builtin, web):
    ceiling(f'network.allow = ["{ADDRESS}:*"]', 'network.ask = ["good.test:*"]')
    box, fetch = open_builtin(), f"curl -sf {web.plain.url(name='{}')}".format
    box.allow(f"{ADDRESS}:*", "good.test:*")
    with refused(ceiling.at(1, "network.allow") + "this may connect to other.test:*"):
        box.allow("other.test:*")
    assert (box.run_command(fetch("good.test")).ok, box.run_command(fetch("other.test")).ok) == (
        True,
        False,
    )
    ceiling('network.ask = ["good.test:*"]', "ceiling.approve = []")
    with refused(ceiling.at(2, "ceiling.approve")):
        box.allow("good.test:*")
    box.disallow("good.test")
    ceiling.lift()
    box.allow("other.test:*")
    assert box.run_command(fetch("other.test")).ok


def test_nobody_is_asked_what_the_ceiling_would_not_let_them_approve(ceiling, web):
    rules = ('commands = { ask = ["id"], deny = ["git push"] }', f'network.allow = ["{ADDRESS}:*"]')
    ceiling(*rules, 'network.ask = ["good.test:*"]', "ceiling.approve = []")
    policy, asked = Policy(extends=ceiling.path, commands={"ask": ["uname"]}), []
    lines = ("id", "x=true; $x", f"curl -sf {web.plain.url()}", "uname")
    with SandboxContext(
        SandboxConfig(policy=policy, runtime="builtin"),
        on_ask=lambda _, target: not asked.append(target),
    ) as box:
        results = [box.run_command(line) for line in lines]
        assert ([r.ok for r in results], asked) == ([False, False, False, True], ["uname"])
        assert ceiling.at(4, "ceiling.approve") in results[0].blocked[0].setting
        ceiling(*rules, 'network.ask = ["good.test:*"]')
        assert all(box.run_command(line).ok for line in lines)


def test_the_ceilings_own_rules_judge_what_an_allow_list_leaves_open(ceiling, open_builtin):
    ceiling('commands.deny = ["id"]')
    box, line = open_builtin({"commands": {"allow": ["ls"]}}), "id() { :; }; id"
    assert ceiling.at(1, "commands.deny") in box.run_command(line).blocked[0].setting
    ceiling.lift()
    assert box.run_command(line).ok


def test_forwarding(ceiling, open_builtin):
    ceiling()
    box = open_builtin()
    box.forward(8000).close()
    with refused("for all users"):
        box.forward(8000, all_users=True)
    ceiling('ceiling.approve = ["held"]')
    with refused(ceiling.at(1, "ceiling.approve") + "this would forward a port"):
        box.forward(8000)
    ceiling('ceiling.approve = ["forwards", "shared_forwards"]')
    box.forward(8000, all_users=True).close()


@pytest.mark.parametrize(("mode", "kind"), [("read-write", "held"), ("overlay", "changes")])
def test_applying(ceiling, open_builtin, tmp_path, mode, kind):
    ceiling("ceiling.approve = []")
    box, name = (
        open_builtin({"filesystem": {"workspace": mode}}, workspace=tmp_path),
        ".envrc" if kind == "held" else "a",
    )
    box.run_command(f"echo x > {name}")
    with refused(f'("{kind}")'):
        getattr(box, kind)().apply()
    assert not (tmp_path / name).is_file() or not (tmp_path / name).read_text()
    ceiling(f'ceiling.approve = ["{kind}"]')
    getattr(box, kind)().apply()
    assert (tmp_path / name).read_text() == "x\n"


def test_a_restore_and_a_fork_meet_a_ceiling_that_came_later(ceiling, open_builtin):
    box = open_builtin({"network": {"allow": ["a.test"]}})
    saved = box.snapshot()
    box.allow("b.test")
    ceiling('network.allow = ["a.test"]')
    for call in (lambda: box.restore(saved), lambda: box.fork().__enter__()):
        with refused("may connect to b.test"):
            call()
    assert box.run_command("true").ok
    ceiling.lift()
    box.restore(saved)
    with box.fork() as other:
        assert other.run_command("true").ok


def test_a_detached_sandbox_and_its_next_start(ceiling, state_dir, tmp_path):
    assert fumehood("create", "--name", "dev", "--overlay", "--workspace", tmp_path).returncode == 0
    box = SandboxContext.connect("dev")
    box.allow("a.test")
    box.run_command("echo x > a")
    ceiling('network.mode = "allowlist"')
    with refused(ceiling.at(1, "network.allow")):
        box.allow("b.test")  # though its keeper has no ceiling
    box.stop()
    stopped = StoppedSandbox.get("dev")
    with refused("may connect to a.test"):
        stopped.start()
    assert stopped.changes().added == ["a"]
    ceiling('network.allow = ["a.test"]')
    again = stopped.start()
    ceiling.lift()
    with refused(ceiling.at(1, "network.allow")):
        again.allow("b.test")  # though this program has none
    logged = (json.loads(line) for _, line in open_store(state_dir).audit_log.lines())
    refused_ones = [entry for entry in logged if entry["event"] == "ceiling_refused"]
    assert [entry["what"] for entry in refused_ones] == ["allow", "start", "allow"]
    assert ceiling.at(1, "network.allow") in refused_ones[1]["reason"]


def test_a_build(ceiling, build, tmp_path):
    ceiling('extends = "container"')
    with refused("may connect to *:*"):
        build("COPY Dockerfile /")
    build("RUN true", policy="container")
    ceiling('user = "default"')
    with refused(ceiling.at(1, "user")):
        build("RUN true", policy="baseline")  # a step is its image's user, and this one is cached
    ceiling('extends = "container"', f'ceiling.workspaces = ["{tmp_path}/elsewhere"]')
    with refused(ceiling.at(2, "workspace")):
        build("COPY Dockerfile /", policy="container")
    ceiling.lift()
    build("COPY Dockerfile /")


def test_a_compose_file(ceiling, base_image, tmp_path):
    for name in ("app", "data"):
        (tmp_path / name).mkdir()
    service = {"image": base_image, "command": "sleep 30", "volumes": ["../data:/data:ro"]}
    (file := tmp_path / "app/compose.yaml").write_text(json.dumps({"services": {"a": service}}))
    policy = Policy(extends="container", **reading(tmp_path / "data"))
    config = SandboxConfig(policy=policy, runtime="builtin")
    granted = f'filesystem.read = ["{tmp_path}/data"]'
    for lines, key in (
        ([], "filesystem.read"),
        ([granted, "ceiling.workspaces = []"], "workspace"),
    ):
        ceiling('extends = "container"', *lines)
        with (
            refused(f": {key}: ", (PolicyError, ComposeError)),
            ComposeProject(file, config=config),
        ):
            pass
    ceiling('extends = "container"', granted)
    with ComposeProject(file, config=config) as project:
        assert project["a"].run_command("ls /data").ok


def test_learning_withholds_what_the_ceiling_refuses(ceiling, web, tmp_path):
    def learn(policy):
        settings = settings_of(SandboxConfig(policy=policy, runtime="builtin"))
        script = f"curl -sf {web.plain.url()} && curl -sf {web.plain.url(name='other.test')}"
        origin = origin_of(policy, policy, str(tmp_path / "learnt.toml"))
        how = {"heading": [], "approve": lambda *_: True, "report": lambda _: None}
        learner = Learner(settings, Trials(settings, script, None), origin, **how)
        learner.learn()
        return learner.findings

    ceiling(f'network.allow = ["{ADDRESS}:*", "good.test:*"]', f'filesystem.read = ["{tmp_path}"]')
    found = learn(Policy(network={"allow": [f"{ADDRESS}:*"]}))
    assert [grant.value for grant in found.grants] == [f"good.test:{web.plain.port}"]
    withheld = {grant.value: grant.why for grant in found.withheld}
    assert ceiling.at(1, "network.allow") in withheld[f"other.test:{web.plain.port}"]
    with refused("filesystem.write"):
        learn(Policy(filesystem={"write": [tmp_path]}))
