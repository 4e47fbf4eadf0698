"""What a damaged or forged repository in an overlay cannot do to the host's."""

import pytest

from fumehood.capabilities.workspace.review.git import host_repository, repositories
from support.git_projects import STATE, make_project, moves

TOOLS = """
raw() { git hash-object -w --literally -t "$1" --stdin; }
bytes() { for pair in $(echo "$1" | sed 's/../& /g'); do printf "\\\\$(printf %o 0x$pair)"; done; }
entry() { printf '%s %s\\0' "$1" "$2"; bytes "$3"; }
file_of() { echo .git/objects/$(echo "$1" | sed 's|..|&/|'); }
branch_of() { git commit-tree -p HEAD -m x "$(raw tree)" >.git/refs/heads/bad; }
blob=$(echo fresh | raw blob)
"""


@pytest.fixture
def project(tmp_path, open_builtin):
    return make_project(tmp_path, open_builtin)


FORGERIES = {
    "does not match its id": "entry 100644 x $blob | branch_of;"
    "cp -f $(file_of $(echo other | raw blob)) $(file_of $blob)",
    "is missing": "entry 100644 x $blob | branch_of; rm -f $(file_of $blob)",
    "forbidden name '.GIT'": "entry 100644 .GIT $blob | branch_of",
    "forbidden name 'git~1'": "entry 100644 git~1 $blob | branch_of",
    "bad or repeated name": "entry 100644 .. $blob | branch_of",
    "out of order": "(entry 100644 z $blob; entry 100644 y $blob) | branch_of",
    "is not a blob": "entry 100644 x $(git rev-parse HEAD:d) | branch_of",
    "not a file": "entry 120000 .gitmodules $blob | branch_of",
    "unsafe url": "blob=$(printf '[submodule \"a\"]\\nurl=-x' | raw blob);"
    "entry 100644 .gitmodules $blob | branch_of",
    "malformed name": "git cat-file commit HEAD | sed 's/>//' | raw commit >.git/refs/heads/bad",
    "not point at a commit": "echo $blob >.git/refs/heads/bad",
    "neither a branch nor a commit": "echo 'ref: refs/heads/../../config' >.git/HEAD",
    "index is damaged": "echo junk >.git/index",
    "not a regular file": "ln -sf /etc/passwd .git/packed-refs",
    "format of its": "git config extensions.objectFormat sha256",
    "mixes": "git init -q --object-format=sha256 /tmp/s; git -C /tmp/s add -A; git -C /tmp/s "
    "update-index --add --cacheinfo 160000,$(printf 1%063d 0),m; cp /tmp/s/.git/index .git",
    "reftable": "mkdir .git/reftable; echo x >.git/reftable/tables.list",
}


def test_forged_data_is_refused_and_the_files_can_still_land(project):
    project.inside("cp -a .git /tmp/clean; echo edit >>a")
    for reason, script in FORGERIES.items():
        changes = project.review(f"rm -rf .git; cp -a /tmp/clean .git\n{TOOLS}\n{script}")
        assert reason in project.refusal(changes, force=True).refused[".git"]
    project.apply(changes, exclude=".git")
    assert project.host("git status -s") == " M a"
    script = f"rm -rf .git; cp -a /tmp/clean .git\n{TOOLS}\nentry 100644 x $blob | branch_of"
    project.apply(project.review(script))
    assert project.host("git show bad:x") == "fresh"


def test_the_sandboxs_alternates_and_shallow_list_are_not_followed(project, tmp_path):
    secret = project.host("git init -q ../other; cd ../other; save secret; git rev-parse HEAD")
    changes = project.review(f"""
        echo {tmp_path}/other/.git/objects >.git/objects/info/alternates
        echo {secret} >.git/refs/heads/taken
    """)
    assert "is missing" in project.refusal(changes).refused[".git"]
    changes = project.review("""
        rm .git/objects/info/alternates .git/refs/heads/taken
        save x; save y; git rev-parse HEAD >.git/shallow
    """)
    assert moves(changes) == [("refs/heads/main", ["y", "x"], [])]
    changes = project.review(
        f"{TOOLS} rm -f $(file_of $(git cat-file -p HEAD | sed -n 's/^parent //p'))"
    )
    project.refusal(changes, force=True)


def test_odd_refs_and_other_files_are_named_and_never_land(project):
    before = project.host(f"{STATE} find .git | sort")
    changes = project.review("""
        git replace HEAD keep; git symbolic-ref refs/heads/link refs/heads/main
        git rev-parse HEAD | tee '.git/refs/heads/a b' .git/info/grafts >.git/refs/heads/-x
        ln -s /etc/passwd .git/refs/tags/t; mkdir -p sub/.Git; echo x >sub/.Git/config
    """)
    notes = "\n".join(changes.git_notes)
    for name in ("replace/", "heads/link", "heads/a b", "heads/-x", "tags/t", "grafts", "sub/.Git"):
        assert name in notes
    project.apply(changes, force=True)
    assert project.host(f"{STATE} find .git | sort") == before
    assert not (project.path / "sub/.Git").exists()


def test_text_from_the_sandbox_is_escaped(project):
    changes = project.review("""
        name=$(printf 'x\\033[2J'); save "$name"; echo y >>a; git stash -qm "$name"
        git config user.name "$name"
    """)
    lines = [*(line for ref in changes.refs for line in ref.lines()), *changes.git_notes]
    assert "x\\x1b[2J" in lines[1]
    assert all(line.isprintable() for line in lines)
    project.apply(changes)
    assert "\x1b" not in project.host("git stash list --format=%gs")


def test_hooks_and_risky_keys_stay_protected_and_harmless_keys_land(project):
    changes = project.review("""
        git config core.fsmonitor evil; git config user.name Inside; echo x >.git/hooks/pre-commit
        git init -q new; git -C new config alias.x '!evil'
    """)
    project.host("git config pull.rebase true")
    refused = project.refusal(changes).protected
    assert refused == [".git/config", ".git/hooks/pre-commit", "new/.git/config"]
    assert sorted(changes.protected) == refused
    project.apply(changes, exclude=refused)
    config = project.host("git config -l; git -C new config -l")
    assert ("evil" in config, "=Inside" in config, "pull.rebase" in config) == (False, True, True)
    assert not (project.path / ".git/hooks/pre-commit").exists()


def test_a_flag_that_hides_edits_does_not_reach_the_hosts_index(project):
    project.apply(project.review("save a; git update-index --assume-unchanged a; echo x >>a"))
    assert project.host("git status -s") == " M a"


def test_an_applied_commit_is_a_sandboxs_to_the_next_sandbox(project, open_builtin):
    changes = project.review(
        "git switch -qc bad; save .envrc evil; save later; git switch -q main; git branch k keep"
    )
    assert [(ref.protected, [c.protected for c in ref.commits]) for ref in changes.refs] == [
        ([".envrc"], [[], [".envrc"]]),
        ([], []),
    ]
    project.apply(changes)
    project.host("git branch -f bad bad~; git switch -qc own; save .vscode/x; git switch -q main")
    box = open_builtin(workspace=project.path)
    box.run_command("git switch -q own", check=True)
    assert (project.path / ".vscode/x").exists()
    box.run_command("git switch -q bad", check=True)
    box.close()
    assert not (project.path / ".envrc").exists()


def test_gits_locks_are_respected_and_those_of_a_killed_apply_are_not(project, monkeypatch):
    monkeypatch.setattr(host_repository, "LOCK_SECONDS", 0.05)
    changes = project.review("save x")
    for name in ("index", "HEAD", "refs/heads/main"):
        (lock := project.path / f".git/{name}.lock").touch()
        assert f"{name}.lock" in project.refusal(changes).refused[".git"]
        lock.write_bytes(host_repository._OUR_LOCK)
        lock.rename(project.path.parent / "lock")
    (project.path.parent / "lock").rename(project.path / ".git/index.lock")
    project.apply(changes)
    project.assert_level()


def test_an_apply_that_fails_partway_is_finished_by_the_next(project, monkeypatch):
    script = "git switch -qc b{0}; save x{0}; git branch -qu main; echo >>a; git stash -q"
    put = host_repository.HostRepository.put
    for count in (1, 3, 4, 6, 7):
        changes, left = project.review(script.format(count)), iter(range(count))

        def put_some(*arguments, left=left, **options):
            if next(left, None) is None:
                raise OSError(28, "No space left on device")
            put(*arguments, **options)

        with monkeypatch.context() as patch:
            patch.setattr(host_repository.HostRepository, "put", put_some)
            with pytest.raises(OSError, match="apply again"):
                changes.apply()
        project.host("git fsck")
        project.apply(project.review() if count == 4 else changes)
        assert project.host(STATE) == project.inside(STATE)


def test_too_many_refs_are_refused(project, monkeypatch):
    monkeypatch.setattr(repositories, "MAX_CHANGED_REFS", 2)
    assert len(project.review("git tag a; git tag b").refs) == 2
    assert "over 2 of its refs" in project.refusal(project.review("git tag c")).refused[".git"]
