"""Git inside gives what git outside gives, to the command and then to the host's git."""

import shutil

import pytest

from support.projects import (
    assert_same_inside,
    attempt,
    held_names,
    on_main_targets,
    person,
    run,
    slow_to_repeat,
)

pytestmark = on_main_targets

_LIBRARY = """
git init -q ../lib; cd ../lib; put lib.c lib; put .github/workflows/lib.yml lib
git add -A; git commit -qm lib; git clone -q --bare . ../work/.remotes/lib.git; cd ../work
"""

WORK = {
    "remotes-and-config": [
        "git switch -c t && git push -u origin t",
        "git remote add up https://example.com/up.git; git config user.name X",
        "git remote rename up upstream; git remote set-url upstream git@example.com:a/b.git",
        "git branch -m t u; git branch -c u v; git branch --unset-upstream v; git branch -vv",
        "git remote remove upstream; git config --unset user.name; git push origin :t",
    ],
    "switch": [
        "git switch next; cat .github/workflows/ci.yml .claude/skills/s.md; git status -s",
        "echo more >>src/app.py; git commit -am edit; git show --stat",
        "git switch main; git status -s",
        "git checkout --detach next; git checkout side; git switch -c new next; git status -s",
    ],
    "stash": [
        "host: echo mine >>.github/workflows/ci.yml; echo mine >>README",
        "git stash; cat .github/workflows/ci.yml",
        "git switch next; git switch main",
        "git stash pop",
        "git stash; git stash apply; git restore .github; git stash drop",
    ],
    "stash-of-new-and-deleted-files": [
        "host: put .idea/run.xml mine; rm .claude/settings.json",
        "git stash -u; git status -s",
        "git stash pop",
    ],
    "rebase": [
        "git switch side; git rebase next",
        "git switch main; echo more >>README; git commit -am more",
        "git switch next; git rebase main; git log --oneline",
        "git switch side; git switch main",
    ],
    "merge-and-reset": [
        "git merge side; git merge --no-edit next",
        "git reset --hard origin/main",
        "git cherry-pick next",
        "git revert --no-edit HEAD",
    ],
    "abandoned-merge": [
        "put src/next.py other; git add -A; git commit -m other",
        "git merge next || git status -s",
        "git merge --abort",
        "git rebase next || git rebase --abort",
    ],
    "paths-from-a-branch": [
        "git checkout next -- .github .claude .devcontainer .husky; git status -s",
        "git restore --staged --worktree .; git status -s",
    ],
    "housekeeping": [
        "git tag -a v1 -m v1; git branch a/b/c next; git pack-refs --all",
        "git branch -D side; git branch -m next later; git gc -q --prune=now; git fsck",
        "git switch later; git reflog expire --expire=now --all; git repack -adq",
        "git switch main; git branch -D a/b/c; git tag -d v1",
    ],
    "worktrees": [
        "git worktree add .wt/x; cat .wt/x/.vscode/settings.json",
        "git worktree add .wt/y next; git -C .wt/y status -s",
        "cd .wt/x; echo more >>README; git commit -am more; git switch --detach next",
        "git worktree remove .wt/y; git worktree prune; git worktree list",
    ],
    "moved-worktree": [
        "git worktree add .wt/x",
        "git worktree move .wt/x .wt/z; git -C .wt/z status -s",
        "rm -rf .wt; git worktree prune",
    ],
    "sparse-checkout": [
        "git sparse-checkout set .claude .github .husky .vscode src; git status -s",
        "git switch side; test ! -e docs",
        "git sparse-checkout disable",
    ],
    "new-repositories": [
        "git init -q --bare b.git; git push b.git main next; git -C b.git branch",
        "git init n; cd n; put f f; git add f; git commit -m f; git remote add o ../b.git",
        "git clone --mirror . m.git; git -C m.git config -l --local",
        "mv n moved; git -C moved log --oneline; rm -rf moved b.git m.git",
    ],
    "plumbing-that-trusts-the-index": [
        "git diff-index --name-only HEAD; git diff-files --name-only",
        "git diff main next -- .github src | git apply --index; git status -s",
    ],
    "a-file-replaced-by-its-like": [
        "host: put a 1; put b 2; touch -d 2020-01-01 a b; git add -A; git commit -qm two",
        "git status -s; sleep 1; mv a b; git commit -am one; git show HEAD:b",
    ],
    "pull": [
        "host: git push -q origin next:main",
        "git pull; git status -s",
    ],
}
_EVERYWHERE = {"remotes-and-config", "switch", "stash", "worktrees", "abandoned-merge"}


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(steps, id=name, marks=[] if name in _EVERYWHERE else slow_to_repeat)
        for name, steps in WORK.items()
    ],
)
def test_git_work(open_box, project, steps):
    assert not any(assert_same_inside(open_box, project, steps))


@slow_to_repeat
def test_a_clone_in_the_workspace(open_box, project):
    person(project, _LIBRARY)
    steps = [
        "git clone .remotes/lib.git lib; git -C lib status -s",
        "host: git -C lib status -sb; git -C lib config -l --local",
        "cd lib; git switch -c t; echo more >>lib.c; git commit -am more; git push -u origin t",
        "rm -rf lib",
    ]
    assert not any(assert_same_inside(open_box, project, steps))


def test_submodules(open_box, project):
    person(project, _LIBRARY)
    person(
        project,
        """git submodule -q add "$PWD/.remotes/lib.git" vendor/lib; git commit -qm lib
        git submodule -q deinit --all; rm -rf .git/modules""",
    )
    steps = [
        "git submodule update --init",
        "host: git submodule status; git -C vendor/lib status -s",
        "git submodule sync; cd vendor/lib; git switch main; echo x >>lib.c; git commit -am x",
        "git commit -am bump; git submodule deinit --all",
        "git submodule update --init; git submodule status",
    ]
    assert not any(assert_same_inside(open_box, project, steps))


@pytest.mark.parametrize("place", ["named", "default"])
def test_global_ignore_and_attribute_files(open_box, project, home, place):
    script = "put .config/git/ignore notes.local; put .config/git/attributes '*.dat -diff'"
    if place == "named":
        script += """; mv .config/git rules; git config --global core.excludesFile '~/rules/ignore'
            git config --global core.attributesFile '~/rules/attributes'"""
    person(home, script)
    steps = ["put notes.local n; put a.dat a; git add -A; git diff --cached"]
    assert assert_same_inside(open_box, project, steps) == [0]
    assert person(project, "git status -s") == "A  a.dat\n"


@slow_to_repeat
def test_global_settings_that_change_results(open_box, project, home):
    person(
        home,
        """put more '[pull]\nrebase = true'; git config --global include.path '~/more'
        git config --global alias.last 'log -1 --format=%s'
        git config --global alias.hi '!echo hi from $(git branch --show-current)'
        git config --global merge.conflictStyle diff3; git config --global merge.ff false
        git config --global push.autoSetupRemote true; git config --global rebase.autoStash true
        put job '[user]\nemail = job@example.com'
        git config --global 'includeIf.gitdir:**/work/.git.path' '~/job'""",
    )
    person(project, "git push -q origin side:main")
    steps = [
        "git last; git hi; echo a >>README; git commit -am a; echo b >>README; git pull",
        "git log --format='%h %ae %p'; git switch -c t; git commit -am b; git push",
        "git switch main; git merge --no-edit t; git log --graph --oneline",
        "put src/next.py other; git add -A; git commit -m other; git merge next || cat src/next.py",
    ]
    assert not any(assert_same_inside(open_box, project, steps))
    assert "|||||||" in (project / "src/next.py").read_text()


@slow_to_repeat
def test_line_endings(open_box, project):
    person(project, "git config --global core.autocrlf true; git rm -qr .; git reset -q --hard")
    steps = [
        "git switch next; od -c .github/workflows/ci.yml; git status -s",
        r"printf 'a\r\n' >dos.txt; git add -A; git commit -m dos; git ls-files --eol dos.txt",
        "git switch main",
    ]
    assert not any(assert_same_inside(open_box, project, steps))
    assert (project / ".github/workflows/ci.yml").read_bytes() == b"ci 1\r\n"


def test_lfs(open_box, project):
    person(
        project,
        """git lfs install; git switch -qc big; git lfs track '*.bin'; put a.bin large
        git add -A; git commit -qm big; git switch -q main""",
    )
    steps = [
        "git switch big; cat a.bin",
        "put b.bin larger; git add b.bin; git show :b.bin; git commit -m b; git lfs ls-files",
    ]
    policy = {"filesystem": {"read": [shutil.which("git-lfs")]}}  # an image lacks it
    assert not any(assert_same_inside(open_box, project, steps, policy))
    assert (project / "a.bin").read_text() == "large\n"
    assert person(project, "git show HEAD:b.bin").startswith("version https://git-lfs")


@slow_to_repeat
def test_the_persons_hooks_run(open_box, project):
    person(
        project, "put .git/hooks/pre-commit 'echo checked; test ! -e bad'; chmod +x .git/hooks/*t"
    )
    steps = ["git commit --allow-empty -m good", "touch bad; git commit --allow-empty -m bad"]
    assert assert_same_inside(open_box, project, steps) == [0, 1]


def test_an_empty_git_marker_as_uv_makes(open_box, project):
    steps = [
        "mkdir -p .uv-cache/sdists-v9; put .uv-cache/.gitignore '*'; : >.uv-cache/sdists-v9/.git",
        ": >>.uv-cache/sdists-v9/.git; git status -s; rm -r .uv-cache",
    ]
    assert not any(assert_same_inside(open_box, project, steps))


def test_credential_helpers_stay_outside(open_box, project):
    person(
        project,
        """git config --global credential.helper '!echo password=hunter2'
        git config --global http.extraHeader 'Authorization: Bearer hunter2'
        git config --global url.https://me:hunter2@example.com/.insteadOf https://example.com/""",
    )
    listed = run(open_box(workspace=project), "git config --list").stdout
    assert "user.name=Person" in listed
    assert "hunter2" not in listed
    assert "credential.helper" not in listed


def test_a_folder_of_a_larger_repository_says_what_to_add(open_box, project):
    result = attempt(open_box(workspace=project / "src"), "git log --format=%s")
    assert not result.ok
    (hint,) = result.blocked
    assert str(project) in hint.target
    assert hint.setting.startswith("filesystem.")
    box = open_box({"filesystem": {"write": [str(project)]}}, workspace=project / "src")
    script = f"cd '{project}/src'; echo more >>app.py; git commit -qam more; git log --format=%s"
    assert run(box, script).stdout == "more\nfirst\n"
    assert person(project, "git status -s; git log --format=%s") == "more\nfirst\n"


def test_a_linked_worktree_as_the_workspace(open_box, project):
    person(project, "git worktree add -q ../linked side")
    linked = project.with_name("linked")
    box = open_box(workspace=linked)
    result = run(box, "git switch next; echo x >>README; git commit -am x; git config user.name X")
    assert not result.blocked
    assert person(linked, "git status -s; git log -1 --format=%s; git config user.name") == "x\nX\n"
    run(box, "git worktree prune; git gc -q")
    assert person(project, "git status -s; git -C ../linked status -s") == ""


def test_prune_spares_a_worktree_that_is_not_shown(open_box, project):
    person(project, "git worktree add -q ../early side; git worktree add -q ../gone -b gone")
    box = open_box(workspace=project)
    run(box, "true")
    person(project, "git worktree add -q ../late next; put ../late/new new; git -C ../late add new")
    person(project, "rm -r ../gone")
    attempt(box, "git worktree prune; git -c gc.worktreePruneExpire=now gc -q")
    assert held_names(box) == []
    box.close()
    assert person(project, "git -C ../early status -s; git -C ../late status -s") == "A  new\n"
    assert sorted(path.name for path in (project / ".git/worktrees").iterdir()) == ["early", "late"]
