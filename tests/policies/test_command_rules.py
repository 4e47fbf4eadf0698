import os
import shlex
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.policies.commands import judge, verdict
from fumehood.policies.commands.matching import parse_rule
from fumehood.policies.schema import CommandsPolicy

NO_PUSH = CommandsPolicy(deny=("git push",))

# Bash really runs `git push` for each of these, as a test below shows.
PUSHES = [
    "git push",
    "git  push origin main",
    "true && git push",
    "false || git push",
    "echo | git push | cat",
    "git push & wait",
    "(git push)",
    "{ git push; }",
    "! git push",
    "A=1 B=2 git push",
    "echo $(git push)",
    'echo "a $(git push) b"',
    "x=$(git push)",
    "export X=$(git push)",
    "echo `git push`",
    "echo `true` `git push`",
    "echo `echo \\`git push\\``",
    "cat <(git push)",
    "echo ${x:-$(git push)}",
    "echo ${x:-`git push`}",
    "x=a; echo ${x#$(git push)}",
    "echo \"${x:-'$(git push)'}\"",
    "echo $((1 + $(git push)0))",
    "[[ -n $(git push) ]]",
    "cat <<E\n$(git push)\nE",
    "cat <<E\n`git push`\nE",
    "cat <<-E\n\t$(git push)\n\tE",
    "cat <<E | git push\na\nE",
    "cat <<E && git push\na\nE",
    "cat <<'E' > f\na\nE\ngit push",
    "sh <<E\ngit push\nE",
    "bash -s <<'E'\ngit push\nE",
    "bash <<< 'git push'",
    "f() { git push; }; f",
    "if true; then git push; fi",
    "for i in 1; do git push; done",
    "case a in a) git push;; esac",
    "'git' \"push\"",
    "g'i't pu\\sh",
    "\\git push",
    "true\n\\git push",
    "x=1\n\n\\git push",
    "git $'\\x70ush'",
    'git $"push"',
    "git \\\n  push",
    "gi\\\nt push",
    "true\n\\\n git push",
    "$PWD/git push",
    "time (git push)",
    "git >/dev/null push",
    "true | git 2>&1 push",
    ">/dev/null git push",
    "./git push",
    '"$PWD/git" push',
    "git -C . push",
    "git -c a=b --no-pager --git-dir x push",
    'git -C "$PWD" push',
    "git $nothing push",
    "env git push",
    "env -u X A=1 git push",
    "env -S 'git push'",
    "timeout -s KILL 5 git push",
    "nohup nice -n 5 git push",
    "command git push",
    "exec git push",
    "time git push",
    "time { git push; }",
    "stdbuf -oL git push",
    "flock lock -c 'git push'",
    "echo a | xargs -n 1 git push",
    "echo a | xargs -I{} git push {}",
    "echo a | xargs -i git push {}",
    "find . -maxdepth 0 -exec git push {} \\;",
    "sh -c 'git push'",
    "bash -euo pipefail -c 'true; git push'",
    "sh -c \"sh -c 'git push'\"",
    'sh -c "cd $PWD && git push"',
    "eval git push",
    "eval 'git push'",
    "trap 'git push' EXIT",
    "echo == a ==\ngit push",
    "echo ==\ngit push",
    "echo é€; git push",
]
HIDDEN_PUSHES = [
    "c=git; $c push",
    'p=push; git "$p"',
    "git $(echo push)",
    "git {push,origin}",
    "./gi? push",
    "cat <<< $\ngit push",
    'f() { git "$@"; }; f push',
    "echo git push | sh",
    "echo git push | env bash -",
    "echo push | xargs git",
    "echo git | xargs -I% env % push",
    "bash <(echo git push)",
    ". <(echo git push)",
    'c="git push"; eval "$c"',
    'c="git push"; sh -c "$c"',
    "c='git push'; sh <<E\n$c\nE",
    "shopt -s expand_aliases; alias g=git\ng push",
]
ORDINARY = [
    "",
    "# git push",
    "git status",
    'git add "$f" $g *.py',
    "echo $x ${y:-a} $((1 + 2))",
    "echo git push",
    "echo 'a; git push $(git push)'",
    'echo "\\$(git push)"',
    "git commit -m push",
    "git stash push",
    "git -C push status",
    "git --no-pager log push",
    'git -C "$d" status',
    "git pushy",
    "command -v git push",
    "cat <<'E' > f\n$(git push) `git push`\nE",
    "cat > f <<E\ngit push $HOME $(date) (a) it's\nE",
    "git commit -m \"$(cat <<'E'\nDon't git push (yet)\nE\n)\"",
    'for f in *.py; do wc -l "$f"; done 2>&1 | sort',
    'while read -r a; do [ -f "$a" ] && echo "$a"; done < /dev/null',
    "find . -name '*.py' -exec grep -l a {} +",
    "ls | xargs git add",
    "bash ./build.sh",
    "$HOME/bin/tool",
    "time (ls)",
    '"$HOME/bin/tool" --flag',
    "echo == done ==",
    "export PATH=$PATH:/x; a=(1 2); echo ${a[@]}",
    "sh -c 'echo $1' _ \"$x\"",
    "python3 - <<'E'\nprint('git push')\nE",
]


@pytest.fixture
def bash_pushes(tmp_path):
    """Asks bash itself, with a `git` that only notes its sub-command."""
    git = tmp_path / "git"
    git.write_text(
        "#!/bin/sh\n"
        'while :; do case "$1" in -[Cc]|--git-dir) shift 2;; -*) shift;; *) break;; esac; done\n'
        f'[ "$1" != push ] || : > {shlex.quote(str(tmp_path / "pushed"))}\n'
    )
    git.chmod(0o755)

    def run(script):
        env = {"PATH": f"{tmp_path}:{os.defpath}", "HOME": str(tmp_path)}
        subprocess.run(
            ["bash", "-c", script], cwd=tmp_path, env=env, input=b"", capture_output=True
        )
        return (tmp_path / "pushed").exists()

    return run


@pytest.mark.parametrize("script", PUSHES)
def test_a_denied_command_is_seen(script, bash_pushes):
    assert bash_pushes(script)
    found = judge(NO_PUSH, script)
    assert (found.decision, found.undecidable) == ("deny", False)
    assert found.setting == 'remove "git push" from commands.deny'


@pytest.mark.parametrize("script", HIDDEN_PUSHES)
def test_what_cannot_be_decided_is_asked(script, bash_pushes):
    assert bash_pushes(script)
    found = judge(NO_PUSH, script)
    assert (found.decision, found.undecidable) == ("ask", True)
    assert "cannot decide" in found.setting


@pytest.mark.parametrize("script", ORDINARY)
def test_ordinary_work_passes(script, bash_pushes):
    assert not bash_pushes(script)
    assert judge(NO_PUSH, script).decision == "allow"


@pytest.mark.parametrize(
    ("rule", "command", "decision"),
    [
        ("git push", ["/usr/bin/git", "push"], "deny"),
        ("git push", ["sudo", "-u", "me", "A=1", "sh", "-c", "git push"], "deny"),
        ("git push", ["echo", "$(git push)"], "allow"),
        ("git push", "su - me -c 'git push'", "deny"),
        ("git push", "echo 'open", "ask"),
        ("git push", "git push; echo 'open", "deny"),
        ("git push *", "git push", "deny"),
        ("git push --force", "git push origin --force", "deny"),
        ("git push --force", "git push --force-with-lease", "allow"),
        ("git push --force*", "git push --force-with-lease", "deny"),
        ("git push --force", 'git push "$how"', "ask"),
        ("rm -rf", "rm -f -v -r a", "deny"),
        ("rm -rf", "rm -f a *.o", "allow"),
        ("rm -rf", 'rm -- -rf "$f"', "allow"),
        ("rm -rf /", "rm -fr a /", "deny"),
        ("rm -rf /", "rm -rf /tmp/a", "allow"),
        ("rm -rf /", 'rm -rf "$dir/"', "ask"),
        ("rm -rf /", 'rm -rf "$dir/build"', "allow"),
        ("kubectl delete", "kubectl -n prod delete pod", "deny"),
        ("kubectl delete", "kubectl get delete", "allow"),
        ("pip install", "python3 -m pip -q install a", "deny"),
        ("pip install", "python3 -I -W ignore -Xdev -m pip install a", "deny"),
        ("pytest -x", "python -um pytest -x", "deny"),
        ("pip install", "python -u script.py -m pip install", "allow"),
        ("pytest", "uv run --with a pytest", "deny"),
        ("pytest", "uv --quiet run --env-file .env pytest", "deny"),
        ("twine upload", "uvx --from twine==6 twine upload", "deny"),
        ("mkfs*", "mkfs.ext4 a", "deny"),
        ("sudo", "env sudo ls", "deny"),
    ],
)
def test_how_a_deny_rule_matches(rule, command, decision):
    assert judge(CommandsPolicy(deny=(rule,)), command).decision == decision


@pytest.mark.parametrize(
    ("command", "decision"),
    [
        ("cd a && git -C b status -s | grep a", "allow"),
        ("set -e; timeout 5 sh -c 'python -m pytest -q'", "allow"),
        ("f() { grep a; }; f", "allow"),
        ("f() { curl a; }; f", "deny"),
        ("curl() { grep a; }; command curl", "deny"),
        ("grep $(curl a)", "deny"),
        ("git log", "deny"),
        ("git", "deny"),
        ("git -C status log", "deny"),
        ("python a.py -m pytest", "deny"),
        ("sudo grep a", "deny"),
        ("bash a.sh", "deny"),
        ("git $what", "ask"),
        ("git commit", "ask"),
        ("git commit; ls", "deny"),
        ("git commit --amend", "deny"),
        ("grep -r a", "ask"),
    ],
)
def test_deny_beats_ask_beats_allow(command, decision):
    rules = CommandsPolicy(
        allow=("git status", "grep", "python -m pytest"),
        ask=("git commit", "grep -r"),
        deny=("git commit --amend",),
    )
    assert judge(rules, command).decision == decision


def test_a_verdict_names_the_offence_on_one_short_line():
    assert judge(NO_PUSH, "ls && git push origin | cat").target == "git push origin"
    assert judge(CommandsPolicy(allow=("ls",)), "ls; id").setting == 'add "id" to commands.allow'
    assert judge(CommandsPolicy(ask=("a", "b")), "a 1; c; b 2").target == "a 1; b 2"
    target = judge(NO_PUSH, "git push '\x1b[2J\n" + "a" * 999 + "'").target
    assert target.isprintable()
    assert len(target) == verdict.MAX_TARGET


@pytest.mark.parametrize("rule", ["curl | sh", "a && b", "echo 'a"])
def test_a_rule_that_could_never_match_is_refused(rule):
    with pytest.raises(ValueError, match="the rule"):
        parse_rule(rule)


@pytest.mark.parametrize(
    "script",
    ["env " * 40 + "ls", "eval " * 40 + "ls", "a" * (2**20 + 1), "a;" * 400_000, "a <<E " * 9999],
    ids=["wrappers", "scripts", "length", "time", "here-documents"],
)
def test_past_a_bound_nothing_is_allowed(script, monkeypatch):
    monkeypatch.setattr(verdict, "MAX_SECONDS", 0.2)
    assert judge(NO_PUSH, script).undecidable


def test_deep_syntax_needs_no_deep_stack():
    assert judge(NO_PUSH, "( " * 3000 + "git push" + " )" * 3000).decision == "deny"


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([*"\"'`$(){}[]<>|&;\\\n #=*é\ud800", "<<E", "sh -c ", "env ", "a"]))
)
def test_no_text_after_a_denied_command_makes_it_allowed(pieces):
    assert judge(NO_PUSH, "git push\n" + "".join(pieces)).decision != "allow"


def test_the_parser_is_loaded_only_for_rules():
    code = (
        "import sys; from fumehood import Policy; from fumehood.policies.commands import judge;"
        "print(judge(Policy().commands, '$a').decision, 'tree_sitter' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "allow False\n"
