"""The tools that script a dialogue with a shell."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fumehood.agents.tools.context import ToolContext
from fumehood.agents.tools.definition import Arguments, Reply, tool
from fumehood.agents.tools.excerpts import REPLY_CHARACTERS, shorten
from fumehood.agents.tools.patterns import await_match, compile_pattern
from fumehood.agents.tools.processes import Signal
from fumehood.agents.tools.terminal import (
    MAX_INPUT_CHARACTERS,
    MAX_WAIT_SECONDS,
    REACTION_SECONDS,
    ShellArguments,
    shell_excerpt,
    type_at,
)
from fumehood.api.shell import AsyncShell
from fumehood.base.text import bytes_behind
from fumehood.base.timeouts import Deadline
from fumehood.policies.errors import FumehoodError

Tag = Literal["ok", "fail", "needs_user", "continue", "next"]
Pattern = Annotated[str, Field(min_length=1, max_length=1000, description="A regular expression.")]
Seconds = Annotated[float, Field(ge=0, le=MAX_WAIT_SECONDS)]
TypedText = Annotated[str, Field(max_length=MAX_INPUT_CHARACTERS)]

_MOST_ROUNDS = 1000


class Case(Arguments):
    pattern: Pattern
    tag: Tag
    respond: TypedText | None = Field(
        default=None, description="Typed on a match; $0, $1... are captures."
    )
    label: str | None = Field(default=None, max_length=200)


Cases = Annotated[list[Case], Field(min_length=1, max_length=50)]


class Matched(Reply):
    matched: bool
    pattern: str | None = None
    matched_case: int | None = None
    tag: Tag | None = None
    label: str | None = None
    output: str
    captures: list[str | None]
    reason: str | None = None

    def has_failed(self) -> bool:
        return not self.matched or self.tag == "fail"


async def _match(
    shell: AsyncShell, cases: list[Case], seconds: float, most: int = REPLY_CHARACTERS
) -> Matched:
    patterns, deadline = [compile_pattern(case.pattern) for case in cases], Deadline(seconds)
    first, reason = None, f"'continue' matched {_MOST_ROUNDS} times"
    for _ in range(_MOST_ROUNDS):
        if isinstance(found := await await_match(shell, patterns, deadline), str):
            reason = found
            break
        index, match, start, data = found
        case, captures = cases[index], [match[0], *match.groups()]
        first = start if first is None else first
        end = start + bytes_behind(data, match.string[: match.end()])
        if case.tag != "next":
            await shell.client.consume(end)
        if case.respond:
            await type_at(shell, _filled(case.respond, captures))
        if case.tag != "continue":
            each = max(most // 2 // len(captures), 20)
            return Matched(
                matched=True,
                matched_case=index,
                output=shell_excerpt(shell, first, end, most).text,
                captures=[text and shorten(text, each) for text in captures],
                **case.model_dump(exclude={"respond"}),
            )
        if end == start or (seconds and deadline.passed):
            reason = "'continue' matched no text" if end == start else "timeout"
            break
    return Matched(matched=False, output="", captures=[], reason=reason)


def _filled(template: str, captures: list[str | None]) -> str:
    known = {f"${number}": text or "" for number, text in enumerate(captures)}
    return re.sub(r"\$\d+", lambda name: known.get(name[0], name[0]), template)


class Expect(ShellArguments):
    pattern: Pattern
    timeout_secs: Seconds = 30


@tool(
    """Wait for a regular expression in a shell's unread output, which includes the echo of what
    was typed. Gives up early if the shell wants input or ends. A miss consumes nothing.""",
    read_only=True,
)
async def shell_expect(context: ToolContext, arguments: Expect) -> Matched:
    cases = [Case(pattern=arguments.pattern, tag="ok")]
    found = await _match(await context.shell(arguments.session_id), cases, arguments.timeout_secs)
    return found.model_copy(update={"matched_case": None, "tag": None})


class ExpectCases(ShellArguments):
    cases: Cases
    timeout_secs: Seconds = 30


@tool(
    """Wait for the earliest of several patterns in a shell, and optionally answer it. Tags: ok
    succeeds; fail fails; needs_user returns so that you can ask the user; continue keeps
    matching; next succeeds and leaves the output unread.""",
    destructive=True,
)
async def shell_expect_cases(context: ToolContext, arguments: ExpectCases) -> Matched:
    return await _match(
        await context.shell(arguments.session_id), arguments.cases, arguments.timeout_secs
    )


class BatchStep(Arguments):
    type: Literal["send", "expect", "expect_cases", "signal"]
    input: TypedText | None = None
    pattern: Pattern | None = None
    cases: Cases | None = None
    signal: Signal | None = None
    timeout_secs: Seconds | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needs = {"send": "input", "expect": "pattern", "expect_cases": "cases", "signal": "signal"}
        if self.model_fields_set - {"type", "timeout_secs"} != {needs[self.type]}:
            raise ValueError(f"a step of type {self.type} takes {needs[self.type]}")
        if self.pattern:
            self.cases = [Case(pattern=self.pattern, tag="ok")]
        for case in self.cases or ():
            compile_pattern(case.pattern)
        return self


class ShellBatch(ShellArguments):
    steps: list[BatchStep] = Field(min_length=1, max_length=100)
    timeout_secs: Seconds = Field(default=30, description="For each step that gives none.")


class StepReport(Reply):
    index: int
    step_type: str
    success: bool
    output: str | None = None
    captures: list[str | None] | None = None
    matched_case: int | None = None
    tag: Tag | None = None
    label: str | None = None
    error: str | None = None


class BatchReply(Reply):
    steps: list[StepReport]
    completed: int
    total: int

    def has_failed(self) -> bool:
        return not self.steps[-1].success


@tool(
    """Run steps in a shell in order: send {input}, expect {pattern}, expect_cases {cases} or
    signal {signal}. Stops at the first that fails or is tagged needs_user.""",
    destructive=True,
)
async def shell_batch(context: ToolContext, arguments: ShellBatch) -> BatchReply:
    shell, steps = await context.shell(arguments.session_id), list[StepReport]()
    most = REPLY_CHARACTERS // (sum(bool(step.cases) for step in arguments.steps) or 1)
    for index, step in enumerate(arguments.steps):
        done = StepReport(index=index, step_type=step.type, success=True)
        try:
            if step.cases:
                seconds = arguments.timeout_secs if step.timeout_secs is None else step.timeout_secs
                found = await _match(shell, step.cases, seconds, most)
                done = done.model_copy(
                    update=found.model_dump(include=set(StepReport.model_fields))
                )
                done.success, done.error = not found.has_failed(), found.reason
            elif step.signal:
                # A program that is just starting may miss the signal.
                await shell.probe(REACTION_SECONDS)
                await shell.signal(step.signal)
                await shell.probe(REACTION_SECONDS)
            else:
                await type_at(shell, step.input or "")
                await shell.probe(REACTION_SECONDS)
        except FumehoodError as error:
            done.success, done.error = False, str(error)
        steps.append(done)
        if not done.success or done.tag == "needs_user":
            break
    return BatchReply(steps=steps, completed=len(steps), total=len(arguments.steps))


TOOLS = (shell_expect, shell_expect_cases, shell_batch)
