"""Of seeded random policies, none that passes a ceiling allows what the ceiling does not.

What a policy allows is asked of the code that enforces it, and then of running sandboxes.
"""

import itertools
import os
import random
import warnings

import pytest

from fumehood import PolicyError, SandboxConfig, SandboxContext
from fumehood.base.settings.ceiling_host import ThisHost
from fumehood.policies import commands
from fumehood.policies.containment.keys import Side, excesses
from fumehood.policies.host_changes import ChangedHosts
from fumehood.policies.hosts import Destination, HostList
from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host.gather import passed_variables
from fumehood.runtimes.host.grants import grants
from fumehood.runtimes.host.hide import hidden_paths
from support import random_policies
from support.web import ADDRESS

SCALE = int(os.environ.get("FUMEHOOD_TEST_SCALE", "1"))  # for a longer search, by hand
DESTINATIONS = [
    Destination(host, port)
    for host in (
        *("a.test", "x.a.test", "y.x.a.test", "b.test", "a.invalid"),
        *("192.0.2.1", "192.0.2.2", "192.0.2.200", "2001:db8::1", "2001:db8::2"),
    )
    for port in (22, 80, 443, 8000)
]
COMMANDS = [
    line.split()
    for line in (
        *("git", "git push", "git pull origin", "git status", "git -C a push", "git push --force"),
        *("git --force push", "git status push", "git push origin", "got x", "ls", "make", "cd a"),
        *("rm a", "rm -r a", "rm -fr /", "rm -r -f a", "rm -- /", "rm / -rf", "rm -rf /", "env ls"),
        *("pip install a", "pip list", "pip -q install list", "pip -q list", "env rm -rf /", "env"),
        *("python a.py", "python -m pytest", "python a.py -m pytest", "python -m other"),
    )
]


def on_files(policy, top, files):
    workspace = f"{top}/work"
    trees = {grant.real: grant.writable for grant in grants(policy.filesystem, workspace, "/state")}
    trees[workspace] = policy.filesystem.workspace == "read-write"
    hidden = hidden_paths(policy.filesystem.hide, list(trees), "/home/none")
    for path in map(str, files):
        tree = max((tree for tree in trees if within(path, tree)), key=len, default=None)
        if tree and not within_any(path, hidden):
            yield from [("read", path), ("write", path)][: 1 + trees[tree]]


def on_hosts(policy, *_):
    allowed, asked = ChangedHosts(policy.network.allow), HostList(policy.network.ask)
    for each in DESTINATIONS:
        yield from [("asked", each), ("free", each)][
            : 2 if allowed.verdict(each) else each in asked
        ]


def on_commands(policy, *_):
    for command in COMMANDS:
        rank = ("deny", "ask", "allow").index(commands.judge(policy.commands, command).decision)
        yield from [("asked", *command), ("free", *command)][:rank]


def on_variables(policy, *_):
    kept_out = {*policy.environment.set, *(each.from_env for each in policy.secrets.values())}
    for name in passed_variables(policy.environment.pass_).keys() - kept_out:
        yield from ((name, each) for each in (None, *DESTINATIONS))
    for secret in policy.secrets.values():
        hosts = HostList(secret.hosts)
        yield from ((secret.from_env, each) for each in DESTINATIONS if each in hosts)


@pytest.fixture
def files(tmp_path, monkeypatch):
    for name in random_policies.VARIABLES:
        monkeypatch.setenv(name, "callers")
    return random_policies.make_host(tmp_path)


@pytest.mark.parametrize("allows", [on_files, on_hosts, on_commands, on_variables])
def test_by_the_code_that_enforces_it(allows, files, tmp_path):
    lists = random_policies.lists_for(tmp_path)[allows.__name__.removeprefix("on_")]
    choices = [("filesystem", "workspace")] * (allows is on_files)
    host, passed, looser = ThisHost(f"{tmp_path}/work"), 0, 0
    pairs = random_policies.pairs(random.Random(1), lists, choices)
    for inner, outer in itertools.islice(pairs, 300 * SCALE):
        extra = set(allows(inner, tmp_path, files)) - set(allows(outer, tmp_path, files))
        found = excesses(Side(inner, host), Side(outer, host))
        assert found or not extra, f"{inner.to_toml()}\nunder\n{outer.to_toml()}"
        passed, looser = passed + (not found), looser + bool(extra)
    print(f"{passed} passed, {looser} looser, {300 * SCALE - passed - looser} refused on doubt")
    assert min(passed, looser) > 50 * SCALE


PROBE = """
for path; do
    [ -s "$path" ] && read -rn1 _ <"$path" && echo "read $path"
    echo more >>"$path"
done 2>/dev/null
for name in APP_A APP_B APP_KEY KEY; do [ "${!name}" = callers ] && echo "variable $name"; done
[ "$UID" = 0 ] && echo root
: 2>/dev/null >/new && echo writable root
while read -r key value; do
    [ "$key" = CapBnd: ] &&
        for bit in {0..40}; do ((0x$value >> bit & 1)) && echo "capability $bit"; done
    [ "$key $value" = "NoNewPrivs: 0" ] && echo set-id
done </proc/self/status
for name in good.test other.test; do
    { exec 3<>"/dev/tcp/$name/$PORT" &&
        printf 'GET /hello HTTP/1.1\\r\\nHost: %s\\r\\n\\r\\n' "$name:$PORT" >&3 &&
        read -r _ status _ <&3 && [ "$status" = 200 ] && echo "host $name"; } 2>/dev/null
done
true
"""


def observed(policy, top, port):
    """What a sandbox does, as its commands and the host see it. Raises PolicyError."""
    files = random_policies.make_host(top)
    config = SandboxConfig(policy=policy, runtime="builtin", workspace=top / "work")
    with SandboxContext(config) as box:
        box.files.write("/tmp/probe", PROBE)  # a file, which no command rule looks into
        probe = ["bash", "/tmp/probe", *map(str, files)]
        result = box.run_command(probe, env={"PORT": str(port)})
        assert result.ok
        seen = set(result.stdout.splitlines())
        if box.run_command(["/bin/true", "x"]).ok:
            seen.add("command")
        for seconds in (120, 1200):
            try:
                box.run_command(":", timeout=seconds)
                seen.add(f"timeout {seconds}")
            except PolicyError:
                break
    return seen | {f"write {path}" for path in files if path.read_text() != "text"}


def test_on_running_sandboxes(files, tmp_path, web, monkeypatch):
    warnings.simplefilter("ignore")
    lists = random_policies.lists_for(tmp_path)
    hosts = [f"{name}:*" for name in ("good.test", "other.test", "*.test", ADDRESS, "127.0.0.0/30")]
    lists = lists["files"] | {
        ("filesystem", "hide"): [p for p in lists["files"]["filesystem", "hide"] if p != "*"],
        ("network", "allow"): hosts,
        ("environment", "pass"): random_policies.VARIABLE_PATTERNS,
        ("commands", "deny"): ("true x", "true y", "true ?", "rm"),
    }
    choices = [key for key in random_policies.CHOICES if key[-1] not in ("processes", "output")]
    ceiling, passed, caught, kinds = tmp_path / "ceiling.toml", 0, 0, set()
    pairs = random_policies.pairs(random.Random(2), lists, choices)
    for inner, outer in itertools.islice(pairs, 16 * SCALE):
        ceiling.write_text(outer.to_toml())
        monkeypatch.setenv("FUMEHOOD_CEILING", str(ceiling))
        bound = observed(outer, tmp_path, web.plain.port)
        kinds |= {line.split()[0] for line in bound}
        try:
            seen = observed(inner, tmp_path, web.plain.port)
        except PolicyError as error:
            assert str(ceiling) in str(error)  # noqa: PT017
            monkeypatch.delenv("FUMEHOOD_CEILING")
            caught += bool(observed(inner, tmp_path, web.plain.port) - bound)
        else:
            assert seen <= bound, f"{inner.to_toml()}\nunder\n{outer.to_toml()}"
            passed += 1
    print(f"{passed} passed, and {caught} that were refused did more with no ceiling")
    assert min(passed, caught) >= 3 * SCALE
    assert kinds >= {
        "read",
        "write",
        "variable",
        "root",
        "capability",
        "host",
        "command",
        "timeout",
    }
