import asyncio
import contextlib

import pytest

from fumehood import AsyncSandboxContext, Policy, PolicyError, SandboxConfig, SandboxContext

RULES = {"commands": {"deny": ["touch denied"], "ask": ["touch asked"]}}
CONFIG = {"policy": Policy(**RULES), "runtime": "builtin"}


def files(box):
    return [entry.name for entry in box.files.list()]


def test_no_part_of_a_denied_command_runs(open_box):
    script = "touch first && env sh -c 'touch denied'"
    box = open_box(RULES)
    with box.open_shell() as shell:
        for result in (box.run_command(script), box.spawn(script).wait(), shell.run(script)):
            assert (result.reason, result.exit_code) == ("denied", 126)
            assert [vars(blocked) for blocked in result.blocked] == [
                {
                    "kind": "command",
                    "target": "touch denied",
                    "setting": 'remove "touch denied" from commands.deny',
                }
            ]
        assert files(box) == []
        assert shell.run("touch other").ok
    assert open_box().run_command(f"{script} && test -e denied").ok


@pytest.mark.parametrize("command", [["touch", "asked"], "c=touch; $c asked"])
@pytest.mark.parametrize("answer", [True, False])
def test_the_callback_decides(command, answer):
    asked = []

    def on_ask(*question):
        asked.append(question)
        return answer

    with SandboxContext(SandboxConfig(**CONFIG), on_ask=on_ask) as box:
        assert box.run_command(command).reason == ("exited" if answer else "denied")
        assert box.run_command("touch denied").reason == "denied"
        assert box.run_command("true").ok
        assert files(box) == ["asked"] * answer
    assert asked == [(command, "$c asked" if isinstance(command, str) else "touch asked")]


@pytest.mark.parametrize("typed", ["n", "No", "deny", ""])
def test_text_from_the_callback_approves_nothing(typed):
    with SandboxContext(SandboxConfig(**CONFIG), on_ask=lambda *_: typed) as box:
        with pytest.raises(ValueError, match="must return True"):
            box.run_command("touch asked")
        assert files(box) == []


def test_an_async_callback_is_awaited():
    async def on_ask(command, target):
        return "yes" in command

    async def reasons():
        async with AsyncSandboxContext(SandboxConfig(**CONFIG), on_ask=on_ask) as box:
            return [(await box.run_command(f"touch asked {x}")).reason for x in ("no", "yes")]

    assert asyncio.run(reasons()) == ["denied", "exited"]


def test_with_no_callback_a_question_is_a_denial(open_builtin):
    box = open_builtin(RULES)
    assert box.run_command("touch asked").reason == "denied"
    assert "cannot decide" in box.run_command("echo touch a | sh").blocked[0].setting
    assert files(box) == []


def test_a_line_typed_at_the_prompt_is_judged(open_builtin):
    box = open_builtin(RULES)
    with box.open_shell() as shell:
        with pytest.raises(PolicyError, match="touch denied"):
            shell.write("touch denied\n")
        shell.write("touch den")
        with pytest.raises(PolicyError, match="touch denied"):
            shell.write("ied\n")
    assert files(box) == []


@pytest.mark.parametrize("answer", [True, False, "no"])
@pytest.mark.parametrize("by_key", [True, False])
def test_a_line_entered_in_pieces_is_put_to_the_callback_whole(answer, by_key):
    asked = []

    def on_ask(command, target):
        asked.append((command, target, target.kind))
        return answer

    with SandboxContext(SandboxConfig(**CONFIG), on_ask=on_ask) as box, box.open_shell() as shell:
        shell.write("touch asked; echo $((6*7))")
        with contextlib.nullcontext() if answer is True else pytest.raises(PolicyError):
            shell.press("enter") if by_key else shell.write("\n")
            assert shell.expect("42")
        assert files(box) == ["asked"] * (answer is True)
    assert asked == [("touch asked; echo $((6*7))\n", "touch asked", "command")]


def test_an_approval_does_not_cover_what_was_typed_meanwhile():
    def on_ask(command, target):
        shell.write(" too")
        return True

    with SandboxContext(SandboxConfig(**CONFIG), on_ask=on_ask) as box, box.open_shell() as shell:
        shell.write("touch asked")
        with pytest.raises(PolicyError):
            shell.press("enter")


def test_a_programs_input_is_not_judged(open_builtin):
    with open_builtin(RULES).open_shell() as shell:
        assert shell.run('read -r line; echo "got $line"').reason == "waiting_for_input"
        shell.write("touch denied\n")
        assert "got touch denied" in shell.wait(30).stdout


def test_a_rule_that_could_never_match_is_refused():
    with pytest.raises(PolicyError, match="not one command"):
        Policy(commands={"deny": ["curl | sh"]})
