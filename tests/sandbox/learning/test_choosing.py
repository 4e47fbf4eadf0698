"""Which entries are proposed for what a command missed, and which are withheld."""

import os

import pytest

from fumehood.learning import withholding
from fumehood.learning.paths import Miss, PathChooser
from fumehood.policies.hosts import Destination


def make(path, text="data"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def chooser_for(home, *paths, **how):
    chooser = PathChooser(str(home / "src/app"), str(home / ".local/state/fumehood"))
    chooser.note(Miss(str(path), **how) for path in paths)
    return chooser


def granted(home, *paths, **how):
    proposals = chooser_for(home, *paths, **how).proposals(())
    return [each.grant.value for each in proposals if not each.is_withheld]


def why_withheld(home, path, **how):
    (proposal,) = chooser_for(home, path, **how).proposals(())
    assert proposal.is_withheld
    return proposal.grant.why


def test_entries_are_portable(home, tmp_path):
    beside, in_home = make(home / "src/lib/a.txt"), make(home / "data/b.txt")
    outside = make(tmp_path / "srv/c.txt")
    assert granted(home, beside, in_home, outside) == ["../lib/a.txt", "~/data/b.txt", str(outside)]
    # Only this spelling also appears under the sandbox's home.
    assert granted(home, beside, via_home=True) == ["~/src/lib/a.txt"]


def test_what_no_policy_can_show_is_not_proposed(home):
    state = make(home / ".local/state/fumehood/registry.db")
    assert chooser_for(home, home / "absent", state, "/proc/version").proposals(()) == []


def test_three_files_stand_for_their_folder_unless_that_holds_a_credential(home):
    files = [make(home / "data" / name) for name in "abc"]
    assert granted(home, *files[:2]) == ["~/data/a", "~/data/b"]
    assert granted(home, *files) == ["~/data"]
    make(home / "data/deep/.env")
    assert granted(home, *files) == ["~/data/a", "~/data/b", "~/data/c"]


def test_files_never_stand_for_a_home(home):
    assert granted(home, *(make(home / name) for name in "abc")) == ["~/a", "~/b", "~/c"]


def test_the_files_come_back_if_their_folder_is_declined(home):
    chooser = chooser_for(home, *(make(home / "data" / name) for name in "abc"))
    (folder,) = chooser.proposals(())
    assert [p.grant.value for p in chooser.proposals({folder.grant})] == [
        f"~/data/{name}" for name in "abc"
    ]


def test_a_folder_on_the_way_comes_after_the_file(home):
    chooser = chooser_for(home, home / "data", make(home / "data/a"))
    (first,) = chooser.proposals(())
    (second,) = chooser.proposals({first.grant})
    assert (first.grant.value, second.grant.value) == ("~/data/a", "~/data")


def test_a_new_file_needs_its_folder(home):
    (home / "out").mkdir()
    assert granted(home, home / "out/new/file", writes=True) == ["~/out"]
    assert "whole home" in why_withheld(home, home / "new", writes=True)


@pytest.mark.parametrize(
    "name",
    [
        *(".ssh/config", ".aws/credentials", ".netrc", ".npmrc", ".m2/settings.xml"),
        *(".config/gh/hosts.yml", ".cargo/credentials.toml", ".cache/huggingface/token"),
        *("other/.env", "other/id_ed25519", "tls/server.key", ".bash_history", "x/pip.conf"),
    ],
)
def test_a_credential_is_withheld_by_any_route(home, name):
    secret = make(home / name)
    (home / "link").symlink_to(secret)
    reasons = {why_withheld(home, secret), why_withheld(home, home / "link")}
    assert reasons == {"it is a credential, or holds one"}
    assert granted(home, secret.parent, f"{home}/src/../{name}") == []


def test_the_target_of_a_linked_credential_is_one_too(home):
    config = make(home / "dotfiles/cloud/config")
    assert granted(home, config) == ["~/dotfiles/cloud/config"]
    (home / ".aws").symlink_to(config.parent)
    assert granted(home, config, config.parent, home / "dotfiles") == []


@pytest.mark.parametrize(
    "text",
    [
        "-----BEGIN OPENSSH PRIVATE KEY-----\n",
        "url = https://me:hunter2@example.test/simple\n",
        'name = "x"\r\napi_key = "0123456789abcdef"\r\n',
        '{\n  "password": "correct-horse",\n}',
        '{"user": "me", "access_token": "0123456789abcdef"}',
        "export DB_PASSWORD=correct-horse  # staging\n",
    ],
)
def test_a_credential_is_known_by_its_content(home, text):
    file = make(home / "tool/settings", 'name = "x"\nmax_tokens = 100000000\n')
    assert granted(home, file) + granted(home, file.parent) == ["~/tool/settings", "~/tool"]
    make(file, text)
    assert "seems to hold a credential" in why_withheld(home, file)
    assert "holds settings" in why_withheld(home, file.parent)


def test_a_file_that_its_owner_keeps_private(home):
    make(home / "notes").chmod(0o600)
    assert "its mode" in why_withheld(home, home / "notes")
    os.umask(0o077)  # every file is then so
    assert granted(home, home / "notes") == ["~/notes"]


def test_wide_folders_and_special_files(home, monkeypatch):
    make(home / ".cache/tool/a")
    (home / "run").mkdir()
    os.mkfifo(home / "run/pipe")
    assert "whole home" in why_withheld(home, home)
    assert "whole home" in why_withheld(home, home.parent)
    assert "many programs" in why_withheld(home, home / ".cache")
    assert "a pipe" in why_withheld(home, home / "run/pipe")
    assert "holds pipe" in why_withheld(home, home / "run")
    assert granted(home, home / ".cache/tool") == ["~/.cache/tool"]
    monkeypatch.setattr(withholding, "MAX_FOLDER_ENTRIES", 0)
    assert "too many" in why_withheld(home, home / ".cache/tool")


@pytest.mark.parametrize("name", [".bashrc", ".config/tool/rc", "src/lib/.git/hooks/x", "bin/tool"])
def test_what_the_host_runs_may_be_read_but_not_written(home, name, monkeypatch):
    monkeypatch.setenv("PATH", f"{home}/bin:/usr/bin")
    file = make(home / name)
    assert len(granted(home, file)) == 1
    assert "the host runs" in why_withheld(home, file, writes=True)


def test_a_link_in_the_workspace_is_named_by_its_target(home):
    (home / "src/app/link").symlink_to(make(home / "data/a"))
    assert granted(home, home / "src/app/link") == ["~/data/a"]


def test_names_that_cannot_be_shown(home):
    for name in ("a\x1b[2J", os.fsdecode(b"\xff")):
        assert "cannot be shown" in why_withheld(home, make(home / name))


@pytest.mark.parametrize(
    ("target", "is_withheld"),
    [
        *((f"{host}:80", True) for host in ("127.0.0.1", "10.1.2.3", "169.254.169.254")),
        *((f"[{host}]:80", True) for host in ("::1", "::ffff:10.0.0.1", "fd00::1")),
        ("93.184.216.34:80", False),
        ("example.com:443", False),
    ],
)
def test_addresses(target, is_withheld):
    assert bool(withholding.why_host_is_withheld(Destination.parse(target))) == is_withheld
