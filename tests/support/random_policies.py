"""Seeded pairs of policies over one small host, of which many lie one within the other."""

import contextlib

from fumehood import Policy, PolicyError

FILES = (
    *(".env", ".env.example", "a.key", "b.txt", "sub/.env", "sub/a.key", "sub/b.txt"),
    *("sub/deep/a.key", "sub/deep/b.txt", "other/b.txt", "other/sub/b.txt", ".vscode/b.txt"),
)
PATTERNS = (
    *(".env", ".env*", "*.key", "a.*", "?.key", "[ab].*", "sub", "sub/", "/sub", "sub/*", "deep/"),
    *(
        "sub/**",
        "sub/**/",
        "**/deep",
        "sub/**/a.key",
        "/a.key",
        "/*.key",
        "sub/deep",
        "/other/sub",
        "*",
    ),
    *("!.env.example", "!a.key", "!sub", "!sub/deep", "!/a.key", "!*.txt", "!deep/", "!sub/**"),
)
HOSTS = (
    *("a.test", "a.test:80", "a.test:443", "a.test:22", "a.test:*", "x.a.test", "*.a.test"),
    *("*.test", "*.test:*", "*", "*:22", "192.0.2.1", "192.0.2.0/25", "192.0.2.128/25"),
    *("192.0.2.0/24", "192.0.2.0/24:*", "[2001:db8::1]:22", "[2001:db8::/32]:*"),
)
RULES = (
    *("git", "git push", "git p*", "git status", "git push --force", "git * origin", "g?t", "*"),
    *("rm", "rm -r", "rm -rf", "rm -rf /", "rm -- /", "pip", "pip install", "pip list", "ls"),
    *("env", "python -m pytest", "python -m", "python"),
)
VARIABLES = ("APP_A", "APP_B", "APP_KEY", "KEY")
VARIABLE_PATTERNS = (*VARIABLES, "APP_*", "*KEY", "APP_?", "APP_[AB]", "APP_[!A]", "*")
CHOICES = {
    ("user",): ("default", "root", "image"),
    ("filesystem", "workspace"): ("read-only", "overlay", "read-write"),
    ("filesystem", "root"): ("read-only", "overlay"),
    ("filesystem", "scratch"): ("memory", "disk"),
    ("limits", "processes"): (64, 512, "unlimited"),
    ("limits", "output"): ("1KiB", "1MiB"),
    ("limits", "timeout"): ("1m", "10m", "unlimited"),
}


def make_host(top):
    """Two folders with the same files: `work`, the workspace, and `data`."""
    for name in (f"{folder}/{name}" for folder in ("work", "data") for name in FILES):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("text")
    return [top / folder / name for folder in ("work", "data") for name in FILES]


def lists_for(top):
    names = ("sub", "sub/deep", "other", ".vscode", "sub/a.key", ".env")
    paths = (f"{top}/data", *(f"{top}/data/{name}" for name in names), *names)
    secrets = [(name, host) for name in ("KEY", "APP_KEY") for host in HOSTS[:8]]
    return {
        "files": {
            ("filesystem", "read"): paths,
            ("filesystem", "write"): paths,
            ("filesystem", "hide"): (*PATTERNS, f"{top}/data/sub", f"{top}/data/sub/*.key"),
        },
        "hosts": {("network", "allow"): HOSTS, ("network", "ask"): HOSTS},
        "commands": {("commands", key): RULES for key in ("allow", "ask", "deny")},
        "variables": {
            ("environment", "pass"): VARIABLE_PATTERNS,
            ("environment", "set"): VARIABLES,
            ("secrets",): secrets,
        },
    }


def pairs(random, lists, choices=()):
    """Each is a policy, and one that differs from it by a few random edits."""
    while True:
        outer = {key: random.sample(each, random.randrange(4)) for key, each in lists.items()}
        outer |= {key: random.choice(CHOICES[key]) for key in choices}
        inner = dict(outer)
        for key in random.choices(list(outer), k=random.randint(1, 3)):
            if key in choices:
                inner[key] = random.choice(CHOICES[key])
                continue
            entries = [entry for entry in inner[key] if random.random() < 0.7]
            for entry in random.sample(lists[key], random.randrange(2)):
                entries.insert(random.randint(0, len(entries)), entry)
            inner[key] = entries
        with contextlib.suppress(PolicyError):
            if (pair := (_policy(inner), _policy(outer)))[0] != pair[1]:
                yield pair


def _policy(values):
    keys = {"network": {"mode": "allowlist"}}
    for key, value in values.items():
        if key == ("secrets",):
            value = {f"S_{name}": {"from_env": name, "hosts": [host]} for name, host in value}
        elif key == ("environment", "set"):
            value = dict.fromkeys(value, "given")
        (keys.setdefault(key[0], {}) if key[1:] else keys)[key[-1]] = value
    return Policy(extends="none", **keys)
