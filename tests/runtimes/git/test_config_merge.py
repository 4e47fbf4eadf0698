"""Changes that a sandbox makes to git's config, as they reach the host."""

import os
import subprocess

import pytest

from fumehood.runtimes.git.config_merge import merge
from fumehood.runtimes.git.config_secrets import redacted
from fumehood.runtimes.git.config_syntax import parse, with_values

HOST = """\
# mine
[core]
\trepositoryformatversion = 0
\thooksPath = .husky
[remote "origin"]
\turl = https://me:HIDE@example.invalid/a.git
\tfetch = +refs/heads/*:refs/remotes/origin/*
[http "https://example.invalid/"]
\textraheader = Authorization: HIDE
[url "https://HIDE@example.invalid/"]
\tinsteadOf = ex:
"""
SHOWN = redacted(HOST)
URL = "https://example.invalid/a.git"


def merged(written, host=HOST, shown=SHOWN, allow_all=False):
    return merge(host, shown, written, allow_all=allow_all, is_inner_folder=lambda _: False)


def values(text):
    found = {}
    for setting in parse(text):
        found.setdefault(setting.key, []).append(setting.value)
    return found


def after_git(folder, text, script):
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", "init", "-qb", "main", folder], check=True, env=env)
    (folder / ".git/config").write_text(text)
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, env=env, capture_output=True)
    return (folder / ".git/config").read_text()


@pytest.mark.parametrize(
    "script",
    [
        "git config user.name 'A # B'; git config pull.rebase true",
        "git remote add --no-tags up git@example.invalid:b.git",
        "git remote rename origin old",
        "git remote remove origin",
        "git remote set-url --add origin https://other.invalid/a.git",
        "git remote set-branches --add origin next",
        "git sparse-checkout set src",
        "git config user.name A; git config user.email a@b; git commit --allow-empty -m x; "
        "git init --bare b; git remote add b ./b; git push -u b main; git branch -m next",
    ],
)
def test_ordinary_git_inside_gives_the_host_what_it_gives_outside(tmp_path, script):
    result = merged(after_git(tmp_path / "inside", SHOWN, script))
    assert values(result.accepted) == values(after_git(tmp_path / "outside", HOST, script))
    assert (result.risky, result.approved) == ([], result.accepted)
    assert result.accepted.startswith("# mine\n")
    assert "HIDE" not in result.view


def test_risky_keys_wait_while_harmless_ones_land():
    written = with_values(SHOWN, {"core.hookspath": [], "core.pager": ["x"], "user.name": ["A"]})
    result = merged(written + "# from inside\n")
    assert result.accepted == HOST + "[user]\n\tname = A\n"
    assert result.risky == ["core.hookspath", "core.pager"]
    assert values(result.view) == values(written)
    assert "from inside" not in result.approved
    assert merged(written, allow_all=True) == (result.approved, result.approved, result.view, [])


def test_the_persons_edits_meanwhile_stay():
    fetch = values(HOST)["remote.origin.fetch"]
    host = with_values(
        HOST, {"remote.origin.fetch": [*fetch, "p"], "user.name": ["P"], "a.b": ["1"]}
    )
    written = with_values(SHOWN, {"remote.origin.fetch": ["s"], "user.name": ["S"]})
    result = merged(written, host)
    assert values(result.accepted) == {**values(host), "remote.origin.fetch": ["p", "s"]}
    assert (result.risky, values(result.approved)["user.name"]) == (["user.name"], ["S"])
    assert merged(written, result.accepted).accepted == result.accepted


@pytest.mark.parametrize(
    ("key", "value"),
    [("user.name", URL), ("submodule.a.url", URL), ("remote.b.url", "https://other.invalid/a.git")],
)
def test_a_token_follows_only_the_same_url_to_another_remote(key, value):
    result = merged(with_values(SHOWN, {"remote.origin.url": [], key: [value]}))
    assert values(result.accepted)[key] == [value]


def test_a_new_address_in_place_of_one_with_a_token_is_held():
    result = merged(with_values(SHOWN, {"remote.origin.url": ["https://other.invalid/a.git"]}))
    assert (result.accepted, result.risky) == (HOST, ["remote.origin.url"])
    assert values(result.approved)["remote.origin.url"] == ["https://other.invalid/a.git"]


def test_hidden_settings_outlive_changes_beside_them():
    header, rewrite = "http.https://example.invalid/.extraheader", "url.https://example.invalid/"
    result = merged(with_values(SHOWN, {header: ["X: y"], f"{rewrite}.insteadof": ["ex:", "e:"]}))
    assert result.accepted == HOST
    assert values(result.approved) == {
        **values(HOST),
        header: ["Authorization: HIDE", "X: y"],
        f"{rewrite}.insteadof": ["e:"],
    }


def test_a_new_server_waits_if_git_would_send_it_the_persons_header():
    host = HOST + "[http]\n\textraheader = Authorization: HIDE\n"
    urls = {
        "remote.a.url": ["https://other.invalid/a"],
        "remote.b.url": [URL],
        "remote.c.url": ["/c"],
    }
    assert merged(with_values(SHOWN, urls), host).risky == ["remote.a.url"]


@pytest.mark.parametrize("allow_all", [False, True])
def test_nothing_lands_from_or_in_a_broken_file(allow_all):
    assert merged("[oops", allow_all=allow_all) == (HOST, "[oops", "[oops", ["(not valid)"])
    result = merged("[user]\nname = A\n", "[oops", redacted("[oops"), allow_all)
    assert (result.accepted, result.risky) == ("[oops", ["(not valid)"])


def test_a_new_repositorys_config_lands_as_git_wrote_it(tmp_path):
    written = after_git(tmp_path, "", "git init; git config core.sparseCheckout true")
    assert merged(written, "", "") == (written, written, written, [])
