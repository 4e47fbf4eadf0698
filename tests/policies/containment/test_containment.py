"""Whether one policy lies within another, key by key."""

import typing
from itertools import pairwise

import pytest

from fumehood import Policy
from fumehood.policies import schema
from fumehood.policies.commands import judge
from fumehood.policies.compile import CAPABILITIES
from fumehood.policies.containment.any_host import AnyHost
from fumehood.policies.containment.keys import RULES, Side, excesses
from fumehood.policies.document import parse


def beyond(inner, outer):
    """The keys by which one text, laid over `restricted`, allows more than another."""
    policies = [Policy(extends="restricted", **parse(text)) for text in (inner, outer)]
    host = AnyHost([path for p in policies for path in (*p.filesystem.read, *p.filesystem.write)])
    return {".".join(found.key) for found in excesses(*(Side(p, host) for p in policies))}


def table(name, **keys):
    return "\n".join(f"{name}.{key.rstrip('_')} = {value!r}" for key, value in keys.items()) + "\n"


def files(**keys):
    return table("filesystem", **keys)


def hosts(**keys):
    return table("network", mode="allowlist", **keys)


def rules(**keys):
    return table("commands", **keys)


def passing(*names):
    return table("environment", pass_=list(names))


def secret(name="A", from_env="A", to=("a.test",)):
    return table(f"secrets.{name}", from_env=from_env, hosts=list(to))


WRITABLE = files(workspace="read-write")
TOOLCHAINS = "filesystem.toolchains = true\n"

# The tighter policy, the looser one, and the key that is named.
STEPS = [
    ("", 'user = "root"', "user"),
    ('user = "root"', 'user = "image"', "user"),
    (files(workspace="read-only"), "", "filesystem.workspace"),
    ("", WRITABLE, "filesystem.workspace"),
    ("", files(root="overlay"), "filesystem.root"),
    ("", files(scratch="disk"), "filesystem.scratch"),
    ("", TOOLCHAINS, "filesystem.toolchains"),
    (files(read=["/a/b"]), files(read=["/a"]), "filesystem.read"),
    (files(read=["/a"]), files(read=["/a", "/ab"]), "filesystem.read"),
    (files(read=["/a"]), files(read=["/a", "/a/../b"]), "filesystem.read"),
    (files(read=["/home"]), files(read=["/home", "/home/me/x"]), "filesystem.read"),
    (files(read=["~/src"]), files(read=["~"]), "filesystem.read"),
    ("", files(read=["../x"]), "filesystem.read"),
    ("", files(read=[".env"]), "filesystem.read"),
    (WRITABLE + TOOLCHAINS + files(read=["docs"]), WRITABLE + TOOLCHAINS, "filesystem.read"),
    (files(write=["/a"], read=["/a/b"]), files(write=["/a"]), "filesystem.read"),
    (files(read=["/a"]), files(write=["/a"]), "filesystem.write"),
    (TOOLCHAINS, TOOLCHAINS + files(write=["out"]), "filesystem.write"),
    (WRITABLE, WRITABLE + files(write=[".git/hooks"]), "filesystem.write"),
    (files(write=["/a/.vscode/x"]), files(write=["/a/.vscode"]), "filesystem.write"),
    (files(hide=[".env*"]), files(hide=[".env"]), "filesystem.hide"),
    (files(hide=["a"]), files(hide=["a/"]), "filesystem.hide"),
    (files(hide=["a"]), files(hide=["/a"]), "filesystem.hide"),
    (files(hide=["a/"]), files(hide=["a/*.key"]), "filesystem.hide"),
    (files(hide=["*.key"]), files(hide=["*.key", "!a.key"]), "filesystem.hide"),
    (files(hide=["*.key", "!a.key"]), files(hide=["*.key", "!a.*"]), "filesystem.hide"),
    (files(hide=["~/.aws"]), "", "filesystem.hide"),
    (hosts(allow=["a.test"]), table("network", mode="open"), "network.mode"),
    ("", hosts(allow=["a.test"]), "network.allow"),
    (hosts(allow=["b.a.test"]), hosts(allow=["*.a.test"]), "network.allow"),
    (hosts(allow=["*.a.test"]), hosts(allow=["*.a.test", "a.test"]), "network.allow"),
    (hosts(allow=["a.test:443"]), hosts(allow=["a.test"]), "network.allow"),
    (hosts(allow=["*:*"]), hosts(allow=["*:*", "192.0.2.1"]), "network.allow"),
    (hosts(ask=["a.test"]), hosts(allow=["a.test"]), "network.allow"),
    (hosts(), hosts(ask=["a.test"]), "network.ask"),
    *(
        ("", table("limits", **{name: more}), f"limits.{name}")
        for name, more in {"memory": "2G", "cpus": 3, "processes": 513, "scratch": "1G"}.items()
    ),
    ("", table("limits", output="unlimited"), "limits.output"),
    ("", table("limits", max_timeout="11m"), "limits.max_timeout"),
    (table("limits", max_timeout="1h"), table("limits", timeout="1h"), "limits.timeout"),
    (passing("APP_A*"), passing("APP_*"), "environment.pass"),
    (passing("A[BC]"), passing("A?"), "environment.pass"),
    (passing("*") + 'environment.set.A = ""', passing("*"), "environment.pass"),
    (passing("*") + secret(), passing("*"), "environment.pass"),
    (secret(), secret(to=["*.test"]), "secrets.A.hosts"),
    (secret(), secret() + secret("B", "B"), "secrets.B.hosts"),
    (rules(deny=["git"]), rules(deny=["git push"]), "commands.deny"),
    (rules(deny=["rm -r"]), rules(deny=["rm -rf /"]), "commands.deny"),
    (rules(deny=["git push"]), rules(ask=["git push"]), "commands.deny"),
    (rules(ask=["pip"]), rules(ask=["pip install"]), "commands.ask"),
    (rules(allow=["ls"]), rules(allow=["ls"], ask=["pip"]), "commands.ask"),
    (rules(allow=["git status"]), rules(allow=["git"]), "commands.allow"),
    (rules(allow=["git status", "ls"]), rules(deny=["git push"]), "commands.allow"),
    ("", table("enforcement", optional=["seccomp"]), "enforcement.optional"),
    ("", "enforcement.allow_landlock = true", "enforcement.allow_landlock"),
]


@pytest.mark.parametrize(("tight", "loose", "key"), STEPS, ids=[step[2] for step in STEPS])
def test_tighter_is_fine_and_looser_names_its_key(tight, loose, key):
    assert beyond(loose, tight) == {key}
    assert beyond(tight, loose) == beyond(tight, tight) == beyond(loose, loose) == set()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("", hosts()),
        ("", "filesystem.copy_workspace = true"),
        ("", 'environment.set.CI = "1"'),
        (hosts(allow=["a.test"]), hosts(allow=["a.test:80", "A.test.:443"])),
        (hosts(allow=["192.0.2.0/24"]), hosts(allow=["192.0.2.0/25", "192.0.2.128/25"])),
        (files(read=["/a"]), files(read=["/a/", "//a/b/"])),
        (files(hide=["a"]), files(hide=["**/a"])),
        (secret("A"), secret("RENAMED")),
        (
            table("limits", cpus="unlimited"),
            table("limits", cpus="unlimited") + table("enforcement", optional=["limits.cpus"]),
        ),
    ],
)
def test_another_spelling_allows_no_more(one, other):
    assert beyond(one, other) == beyond(other, one) == set()


def test_a_narrower_path_does_not_slip_out_from_under_a_pattern():
    outer = files(read=["/a"], hide=["/b/*.key", "secret/"])
    for read in ("/a/secret", "/a/secret/x", "/a/c/secret"):
        assert beyond(files(read=[read], hide=["/b/*.key", "secret/"]), outer) == {
            "filesystem.read"
        }
    assert beyond(files(read=["/a/b"], hide=["/b/*.key", "secret/"]), outer) == {"filesystem.hide"}
    assert beyond(files(read=["/a/b"], hide=["*.key", "secret/"]), outer) == set()


def test_a_part_of_a_home_may_be_what_the_whole_home_hides():
    assert beyond(files(read=["~/.ssh"]), files(read=["~"])) == {"filesystem.read"}


def test_each_preset_lies_within_the_next_that_is_meant_to_be_looser():
    def within(*names):
        return not excesses(*(Side(Policy.load(name), AnyHost(())) for name in names))

    for pair in (("restricted", "baseline"), ("baseline", "container"), ("baseline", "privileged")):
        assert (within(*pair), within(*pair[::-1])) == (True, False)


def test_users_are_ranked_as_their_capabilities_are():
    assert list(CAPABILITIES) == ["default", "root", "image"]
    assert all(set(less) < set(more) for less, more in pairwise(CAPABILITIES.values()))


def test_every_key_of_the_schema_has_a_rule():
    def keys_of(keys, prefix=""):
        for name, hint in keys.__annotations__.items():
            text = getattr(hint, "__forward_arg__", "").removeprefix("Mapping[str, ").rstrip("]")
            if typing.is_typeddict(inner := getattr(schema, text, None)):
                yield from keys_of(inner, f"{name}.")
            else:
                yield prefix + name

    assert set(keys_of(schema.PolicyKeys)) == RULES.keys()


def test_a_rule_with_two_dashes_catches_the_command_that_it_spells():
    denying = Policy(commands={"deny": ["rm -- -f"]}).commands
    assert [judge(denying, line).decision for line in ("rm -- -f", "rm -f")] == ["deny", "allow"]
