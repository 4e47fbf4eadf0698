"""Everyday git in an overlay, with real git on both sides."""

import hashlib
import os
import random

import pytest

from support.git_projects import STATE, make_project, moves


@pytest.fixture
def project(tmp_path, open_builtin):
    return make_project(tmp_path, open_builtin)


def objects(project):
    listed = project.host("git cat-file --batch-all-objects --batch-check='%(objectname)'")
    return set(listed.split())


def test_a_commit_whose_file_is_gone_is_still_a_change(project):
    changes = project.review("save new; rm new")
    assert changes
    assert (changes.diff(), changes.refs[0].commits[0].paths) == ("", ["new"])


def test_housekeeping_is_no_change(project):
    assert not project.review("git status; git gc -q --prune=now; git pack-refs --all; touch a")


def test_every_kind_of_ref_lands_with_only_the_objects_that_it_needs(project):
    project.host("echo mine >>a; git stash -q")
    before = objects(project)
    changes = project.review("""
        git switch -qc feature; save f; git tag light; git tag -am note v1; git notes add -m hi
        git remote add origin https://example.com/r; git update-ref refs/remotes/origin/x HEAD
        git remote set-head origin x; git branch -qu origin/x
        for n in 1 2; do echo $n >>a; git stash -qm stash$n; done
        echo staged >s; git add s; echo later >n; git add -N n; git gc -q
        echo junk | git hash-object -w --stdin
    """)
    assert [ref.name.removeprefix("refs/") for ref in changes.refs] == [
        *("heads/feature", "notes/commits", "remotes/origin/HEAD", "remotes/origin/x"),
        *("tags/light", "tags/v1", "HEAD", "stash", "stash"),
    ]
    assert ".git/config: sets branch.feature.remote = origin" in changes.git_notes
    assert ".git/index: stages or unstages n, s" in changes.git_notes
    project.apply(changes)
    project.assert_level("git rev-parse @{upstream}; git notes show")
    assert before < objects(project)
    assert project.host("echo junk | git hash-object --stdin") not in objects(project)
    assert project.host("git rev-parse --abbrev-ref @{-1}; git reflog -1 --format=%gs feature") == (
        "main\nfumehood apply"
    )


def test_rewinding_the_checked_out_branch_needs_force(project):
    old = project.host("git rev-parse main; rm -r .git/logs")
    changes = project.review("echo more >>a; git commit -qa --amend -m amended")
    assert moves(changes) == [("refs/heads/main", ["amended"], [])]  # `keep` still has the old one
    assert "force" in project.refusal(changes).refused[".git/refs/heads/main"]
    project.apply(changes, force=True)
    project.assert_level()
    assert project.host("git rev-parse main@{1}") == old


def test_a_kept_branch_keeps_its_settings_and_a_dropped_stash_stays(project):
    project.host("git branch -qu main keep; git tag -am old v1 keep; echo x >>a; git stash -q")
    before = project.host(f"{STATE} cat .git/config")
    changes = project.review("git branch -qD keep; git stash drop -q; git tag -f v1")
    assert [(ref.needs_force, ref.is_lost) for ref in changes.refs] == [(True, True)] * 3
    assert len(project.apply(changes).kept) == 3
    assert project.host(f"{STATE} cat .git/config") == before
    project.host("git pack-refs --all")
    project.apply(changes, force=True)
    project.assert_level("cat .git/config")
    logged = project.host("git log -g --format=%H").split()
    assert {ref.lost[0].id for ref in changes.refs} <= set(logged)


def test_a_ref_can_take_the_place_of_a_folder_of_refs_and_back(project):
    changes = project.review("git branch -m keep keep/x")
    assert ".git/refs/heads/keep/x" in project.refusal(changes).refused
    project.apply(changes, force=True)
    project.apply(project.review("git branch -m keep/x keep"), force=True)
    project.assert_level()


def test_what_the_user_staged_stashed_and_committed_elsewhere_is_kept(project):
    changes = project.review("save new; echo x >>a; git stash -qm inside")
    project.host("""
        git switch -q keep; save k2; git switch -q main; echo y >>a; git stash -qm host
        echo mine >>d/b; git add d/b; git update-index --assume-unchanged a
    """)
    project.apply(changes)
    assert project.host("git status -s; git stash list --format=%gs; git ls-files -v a") == (
        "M  d/b\nOn main: inside\nOn main: host\nh a"
    )
    assert project.host("git log -1 --format=%s keep") == "k2"


def test_the_users_staged_version_of_a_committed_file_is_kept(project):
    changes = project.review("save a inside")
    project.host("echo mine >a; git add a; git show HEAD:a >a")
    project.apply(changes)
    assert project.host("git show :a HEAD:a") == "mine\na\ninside"


@pytest.mark.parametrize(
    ("inside", "meanwhile", "conflict"),
    [
        ("save x", "save y", ".git/refs/heads/main"),
        ("save x", "git reset -q --hard HEAD~", ".git/refs/heads/main"),
        ("save x", "git switch -qc other", ".git/HEAD"),
        ("git switch -qc new; save x", "save y", ".git/HEAD"),
        ("git switch -q keep; save x; git switch -q main", "git switch -q keep", "keep"),
        ("git switch -q keep; save x; git switch -q main", "git worktree add -q ../w keep", "keep"),
        ("save x", "git merge -q --no-ff --no-commit keep", ".git/HEAD"),
        ("git tag t", "git tag t keep", ".git/refs/tags/t"),
        ("git branch b", "rm -rf .git/*", ".git"),
    ],
)
def test_what_the_user_moved_meanwhile_is_a_conflict(project, inside, meanwhile, conflict):
    changes = project.review(inside)
    project.host(meanwhile)
    assert any(name.endswith(conflict) for name in project.refusal(changes, force=True).conflicts)


def test_a_branch_that_both_moved_along_one_line_is_no_conflict(project):
    changes = project.review("git merge -q keep; save k; git branch both keep")
    project.host("git merge -q keep; git switch -qc both; save z; git switch -q main; rm k")
    project.apply(changes)
    assert project.host("git status -s; git log -1 --format=%s both") == "z"
    assert not project.review()


def test_after_the_user_switched_the_commits_can_land_alone(project):
    changes = project.review("save x")
    project.host("git switch -q keep")
    project.apply(changes, ".git", exclude=project.refusal(changes).paths)
    assert project.host("git status -s; git log -1 --format=%s main") == "x"
    changes = project.review()
    assert (changes.added, changes.refs, changes.git_notes) == (["x"], [], [])


def test_applying_in_parts_and_twice(project):
    changes = project.review("save x; git switch -q keep; save side; git switch -q main")
    side = changes.refs[0].new
    project.apply(changes, "x")
    assert project.host("git status -s") == "?? x"
    project.apply(changes, ".git/refs/heads/main")
    assert project.host("git status -s") == ""
    assert side not in objects(project)
    project.host("git reset -q --hard HEAD~")
    project.apply(changes)
    assert (
        project.host("git status -s; git rev-parse keep; git log -1 --format=%s") == f"{side}\nd/b"
    )
    assert not project.review()


def test_a_detached_head_lands_and_leaving_its_commits_needs_force(project):
    changes = project.review("git switch -q --detach; save x")
    assert moves(changes) == [("HEAD", ["x"], [])]
    project.apply(changes)
    project.assert_level()
    changes = project.review("git switch -q main")
    assert moves(changes) == [("HEAD", [], ["x"])]
    assert list(project.refusal(changes).refused) == [".git/HEAD"]
    project.apply(changes, force=True)
    project.assert_level()


@pytest.mark.parametrize("operation", ["merge", "rebase", "cherry-pick"])
def test_an_operation_left_in_progress_is_refused_until_it_ends(project, operation):
    changes = project.review(f"save k other; ! git {operation} keep")
    assert f"a {operation} is in progress" in project.refusal(changes).refused[".git/HEAD"]
    assert f"a {operation} is in progress" in changes.git_notes[0]
    project.apply(project.review(f"git add k; git {operation} --continue"))
    project.assert_level()


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_the_sandbox_can_finish_what_the_user_began(project, operation):
    project.host(f"save k other; ! git {operation} keep")
    project.apply(project.review("echo both >k; git add k"))
    changes = project.review(f"git {operation} --continue")
    assert changes.git_notes == [f".git/HEAD: ends the {operation} that was in progress"]
    project.apply(changes, force=operation == "rebase")
    project.assert_level("git status")


def test_a_new_clone_lands_with_its_deltas_and_an_ignored_one_only_on_request(project):
    project.host("""
        save .gitignore cache; head -c 99000 /dev/urandom | od >big
        for n in 1 2 3 4 5; do save big; done; save .github/workflows/ci.yml; git gc -q
    """)
    changes = project.review("""
        git clone -q --no-local . lib; git clone -q --depth 1 "file://$PWD" cache/lib
        git init -q empty
    """)
    assert {ref.repository for ref in changes.refs} == {"lib/.git", "empty/.git"}
    assert not any(ref.protected for ref in changes.refs)
    project.apply(changes)
    assert not (project.path / "cache").exists()
    sizes = [
        sum(p.stat().st_size for p in project.path.glob(f"{at}/objects/pack/*.pack"))
        for at in (".git", "lib/.git")
    ]
    assert sizes[1] < 1.5 * sizes[0]
    project.apply(project.review(), ignored=True)
    for clone in ("lib", "cache/lib"):
        project.assert_level(f"cd {clone}; git fsck; git log --oneline; git remote -v")
    project.host("git -C empty rev-parse --git-dir | grep -x .git")


def test_a_partial_clone_lands_without_the_files_that_it_never_fetched(project):
    project.host("git config uploadpack.allowFilter true; save a")
    project.apply(project.review('git clone -q --filter=blob:none "file://$PWD" lib'))
    project.apply(project.review("cd lib; save x"))
    project.assert_level("cd lib; git fsck; git rev-list --all --objects --missing=print | sort")
    assert "?" in project.host("git -C lib rev-list --all --objects --missing=print")


def test_a_repository_made_at_the_top_lands(project):
    project.host("rm -rf .git")
    project.apply(project.review("git init -q -b main; save a; git add -A"))
    project.assert_level()
    project.apply(project.review("save later"))
    project.assert_level()


def test_a_deleted_or_replaced_repository_stays(project):
    before = project.host(STATE)
    changes = project.review("rm -rf .git")
    assert "never deletes a repository" in changes.git_notes[0]
    project.apply(changes, force=True)
    assert not project.review()
    changes = project.review("git init -q -b main; git add -A; git commit -qm anew")
    assert moves(changes)[1] == ("refs/heads/main", ["anew"], ["d/b", "a"])
    project.refusal(changes)
    assert project.host(STATE) == before


def test_a_shallow_clone_takes_commits_and_stays_shallow(project):
    project.host(
        'git clone -q --depth 1 --no-single-branch "file://$PWD" ../s; rm -rf .git; mv ../s/.git .'
    )
    project.apply(project.review("save x; git merge -q --allow-unrelated-histories origin/keep"))
    project.assert_level("git log --oneline; cat .git/shallow")


def test_a_submodules_commits_land_in_its_own_repository(project):
    add = "git -c protocol.file.allow=always submodule -q add"
    project.host(
        f'git clone -q . lib.src; echo lib.src >.git/info/exclude; {add} "$PWD/lib.src" one'
    )
    changes = project.review(
        f'(cd one; save x); {add} "file://$PWD/lib.src" two; git commit -qam pin'
    )
    assert {ref.repository for ref in changes.refs} == {
        ".git",
        ".git/modules/one",
        ".git/modules/two",
    }
    assert changes.protected == [".gitmodules"]
    project.apply(changes, exclude=".gitmodules")
    assert project.host("git status -s") == " M .gitmodules"
    for module in ("one", "two"):
        script = f"cd {module}; git fsck; {STATE}"
        assert project.host(script) == project.inside(script)


def test_a_worktree_lands_only_if_it_is_in_the_workspace(project):
    changes = project.review("""
        git worktree add -q in keep; git worktree add -q /tmp/out
        (cd in; save x; touch s; git add s); cd /tmp/out; save y
    """)
    assert any("worktrees/out" in note and "not applied" in note for note in changes.git_notes)
    project.apply(changes, exclude="in")
    assert not (project.path / ".git/worktrees").exists()
    project.apply(changes)
    project.assert_level("cd in")
    assert os.listdir(project.path / ".git/worktrees") == ["in"]
    project.apply(project.review("cd in; save z"))
    project.assert_level("cd in")


def test_a_linked_worktree_as_the_workspace_says_why_it_takes_no_commit(project):
    project.host("save .gitignore '*.log'; git worktree add -q ../linked")
    project.open("../linked")
    result = project.box.run_command("echo x | tee a >a.log; git add a")
    assert "outside the overlay" in result.blocked[0].target
    changes = project.review("git status; git log")
    assert (changes.modified, changes.ignored, changes.refs) == (["a"], ["a.log"], [])


def test_a_bare_repository_is_reviewed_as_refs_unless_it_is_tracked(project):
    project.host("for n in own data; do git clone -q --bare . $n.git; done; git add data.git")
    changes = project.review("save x; git push -q own.git main :keep; echo x >data.git/description")
    assert changes.modified == ["data.git/description"]
    assert [ref.path for ref in project.apply(changes).kept] == ["own.git/refs/heads/keep"]
    assert project.host("cd own.git; git fsck; git log -1 --format=%s main") == "x"


def test_lfs_objects_come_with_the_commits_that_point_to_them(project):
    used, unused = (hashlib.sha256(text).hexdigest() for text in (b"used\n", b"unused\n"))
    paths = [f".git/lfs/objects/{each[:2]}/{each[2:4]}/{each}" for each in (used, unused)]
    changes = project.review(f"""
        mkdir -p $(dirname {paths[0]} {paths[1]}); echo wrong >{paths[0]}; echo unused >{paths[1]}
        save big "version https://git-lfs.github.com/spec/v1\noid sha256:{used}\nsize 5"
    """)
    assert "does not match" in project.refusal(changes).refused[".git"]
    project.apply(project.review(f"echo used >{paths[0]}"))
    assert [(project.path / path).exists() for path in paths] == [True, False]


@pytest.mark.parametrize(
    ("init", "setup"),
    [
        ("--object-format=sha256", "true"),
        ("", "git update-index --split-index --index-version 4"),
        ("--separate-git-dir=.data", "git config core.excludesFile .data/x; echo .data >.data/x"),
        ("", "git remote add origin https://me:ghp_0123456789abcdefghij@example.com/r"),
        ("", "git sparse-checkout set --sparse-index e"),
        (
            "",
            "git clone -q --shared . ../s; mv .git ../o; mv ../s/.git .;"
            "echo $PWD/../o/objects >.git/objects/info/alternates",
        ),
    ],
)
def test_other_formats(tmp_path, open_builtin, init, setup):
    project = make_project(tmp_path, open_builtin, init)
    project.host(setup)
    project.open(read=[str(tmp_path / "o")] * ("shared" in setup))
    project.apply(
        project.review("save e/x; git tag -am t t; git gc -q; save a; touch s; git add s")
    )
    project.assert_level("git ls-files -t")


def test_an_object_that_the_user_pruned_meanwhile_is_sent_again(project):
    changes = project.review("git merge -q keep")
    project.host("git branch -qD keep; git reflog expire --expire=now --all; git gc -q --prune=now")
    project.apply(changes)
    assert project.host("git status -s; git show HEAD:k") == "k"


def test_a_stash_that_both_dropped_and_pruned_leaves_no_broken_reflog(project):
    project.host("echo x >>a; git stash -q")
    script = "git stash drop -q; git reflog expire --expire=now --all; git gc -q --prune=now"
    project.inside(script)
    project.host(script)
    project.apply(project.review(), force=True)


def test_an_edit_in_the_second_of_the_last_index_stays_visible(project):
    changes = project.review("save x")
    project.host("""
        git config core.trustCTime false; touch -d @1700000000 a; git add a
        echo b >a; touch -d @1700000000 a .git/index
    """)
    project.apply(changes)
    assert project.host("git status -s") == " M a"


STEPS = [
    *["save f{n} {r}"] * 4,
    *("git switch -qc b{n}", "git switch -q b{n}", "git switch -q main", "git switch -q --detach"),
    *("git branch -D b{n}", "git branch -f b{n} HEAD~", "git tag -fam {r} t{n}", "git tag -d t{n}"),
    *("git reset -q --hard HEAD~", "git reset -q --soft HEAD~", "git commit -q --amend -m {r}"),
    *("echo {r} >f{n}; git add f{n}", "git rm -qf f{n}", "git mv f{n} d/", "chmod +x a; git add a"),
    *("echo {r} >>a; git stash -qu", "git stash pop -q", "git gc -q --prune=now"),
    *("git merge -q b{n} || git merge --abort", "git rebase -q b{n} || git rebase --abort"),
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUMEHOOD_TEST_ROUNDS", 1))))
def test_after_seeded_work_both_sides_are_level(project, seed):
    chance = random.Random(seed)
    for _ in range(4):
        steps = (
            s.format(n=chance.randrange(3), r=chance.random()) for s in chance.choices(STEPS, k=9)
        )
        changes = project.review("".join(f"({step}) || true\n" for step in steps))
        before = objects(project)
        project.apply(changes, force=True)
        project.assert_level()
        assert before <= objects(project)
