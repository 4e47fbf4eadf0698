"""Judges a command by a policy's `[commands]`. Pure: it runs and reads nothing."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from fumehood.policies.commands.calls import Call, Deadline, Script, Step, Unknown, Word
from fumehood.policies.commands.matching import Match, parse_rule
from fumehood.policies.commands.wrappers import PURE_WRAPPERS, only_wraps, steps_within
from fumehood.policies.escaping import one_line

MAX_CHARACTERS = 2**20
MAX_DEPTH = 32  # nesting of wrappers and scripts
MAX_SECONDS = 2.0  # of processor time
MAX_TARGET = 200

_FIXES = {
    "deny": "remove {} from commands.deny",
    "ask": "a person must approve it, and none did: {} is in commands.ask",
}
# These only affect the shell itself, so an allow list need not name them.
_BOOKKEEPING = (
    *(":", "[", "test", "true", "false", "cd", "pushd", "popd", "read", "shift", "wait"),
    *("alias", "declare", "export", "local", "readonly", "set", "shopt", "trap", "unset"),
    *("break", "continue", "exit", "return", "}", "done", "fi"),
)
NEED_NO_RULE = (*_BOOKKEEPING, *PURE_WRAPPERS)  # programs that may run though no rule allows them


class RuleLists(Protocol):
    """A policy's `[commands]` table."""

    @property
    def allow(self) -> Sequence[str]: ...

    @property
    def ask(self) -> Sequence[str]: ...

    @property
    def deny(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Verdict:
    decision: Literal["allow", "deny", "ask"]
    target: str = ""  # the offending command, on one short line
    setting: str = ""  # the change that would allow the command
    undecidable: bool = False
    key: str = field(default="", compare=False)  # the list that decided, if one did
    rule: str = field(default="", compare=False)  # and its entry


def judge(rules: RuleLists, command: str | Sequence[str]) -> Verdict:
    """Judge a command, given as a shell script (a string) or as an argv (a sequence)."""
    if not (rules.allow or rules.ask or rules.deny) or not command:
        return Verdict("allow")
    first: Step
    if isinstance(command, str):
        text, first = command, Script(command)
    else:
        text = shlex.join(command)
        first = Call(tuple(map(Word, command)), text)
    asked: dict[str, Verdict] = {}
    try:
        for verdict in _verdicts(rules, first, 0, Deadline(MAX_SECONDS)):
            if verdict.decision == "deny":
                return verdict
            asked.setdefault(verdict.target, verdict)
    except TimeoutError:
        return _undecidable(text, f"judging it takes over {MAX_SECONDS:g} seconds")
    if not asked:
        return Verdict("allow")
    # One approval runs the whole script, so the question lists every command that needs it.
    undecided = [verdict for verdict in asked.values() if verdict.undecidable]
    return replace((undecided or [*asked.values()])[0], target=_short("; ".join(asked)))


def summary(command: str | Sequence[str]) -> str:
    """A command on one short line, as a verdict's target is."""
    return _short(command if isinstance(command, str) else shlex.join(command))


def _verdicts(rules: RuleLists, step: Step, depth: int, deadline: Deadline) -> Iterator[Verdict]:
    """Yield a deny or ask verdict for each objection to `step` and to the steps that it runs."""
    inner: Sequence[Step] | Iterator[Step] = ()
    if isinstance(step, Unknown):
        yield _undecidable(step.source, step.why)
    elif depth > MAX_DEPTH:
        source = step.text if isinstance(step, Script) else step.source
        yield _undecidable(source, f"it is nested over {MAX_DEPTH} deep")
    elif isinstance(step, Script):
        # Imported late: the shell parser is slow to load, and only command rules need it.
        from fumehood.policies.commands.syntax import steps_of  # noqa: PLC0415

        if len(step.text) > MAX_CHARACTERS:
            yield _undecidable(step.text, f"it is over {MAX_CHARACTERS} characters long")
        else:
            inner = steps_of(step.text, deadline)
    elif not step.program.known:
        yield _undecidable(step.source, "the program's name is known only when it runs")
    else:
        inner = []
        for each in steps_within(step):
            deadline.check()
            inner.append(each)
        exempt = step.exempt or step.words[0].text in _BOOKKEEPING or only_wraps(step, inner)
        yield from _objections(rules, replace(step, exempt=exempt), deadline)
    for each in inner:
        yield from _verdicts(rules, each, depth + 1, deadline)


def _objections(rules: RuleLists, call: Call, deadline: Deadline) -> Iterator[Verdict]:
    lists: dict[Literal["deny", "ask"], Sequence[str]] = {"deny": rules.deny, "ask": rules.ask}
    listed = Match.YES if call.exempt or not rules.allow else Match.NO
    for decision, texts in lists.items():
        for text in texts:
            deadline.check()
            if not (match := parse_rule(text).catches(call)):
                continue
            rule = json.dumps(text, ensure_ascii=False)
            if match == Match.MAYBE:
                why = f"it may match {rule} in commands.{decision}"
                yield _undecidable(call.source, why)
            else:
                fix = _FIXES[decision].format(rule)
                yield Verdict(decision, _short(call.source), fix, key=decision, rule=text)
            if decision == "ask":
                listed = max(listed, match)
    for text in rules.allow if listed != Match.YES else ():
        deadline.check()
        listed = max(listed, parse_rule(text).permits(call))
    if listed == Match.MAYBE:
        yield _undecidable(call.source, "it may not match commands.allow")
    elif listed == Match.NO:
        program = json.dumps(_short(call.program.text), ensure_ascii=False)
        yield Verdict("deny", _short(call.source), f"add {program} to commands.allow", key="allow")


def _undecidable(source: str, why: str) -> Verdict:
    setting = f"write the command out plainly: the rules cannot decide, because {why}"
    return Verdict("ask", _short(source), setting, undecidable=True)


def _short(source: str) -> str:
    line = one_line(source.strip()[: MAX_TARGET + 1])
    return line if len(line) <= MAX_TARGET else line[: MAX_TARGET - 1] + "…"
