"""Puts hosts under `network.ask` to whoever listens, one at a time, while connections wait.

It lives on the hub, and a restore hands it to the new container. Only the operations here give an
answer, and nothing in a sandbox can call them. The proxy cannot tell whose a connection is, so a
question names all that is running.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from fumehood.base.hub.loop import Notifier, in_background
from fumehood.base.results import Blocked
from fumehood.base.rpc.operations import Answer, QuestionData, QuestionOperations
from fumehood.base.timeouts import ANSWER_SECONDS
from fumehood.policies.hosts import Destination
from fumehood.state.audit.recorder import Recorder

BRIEF_SECONDS = 60.0  # the longest that "once" or "no" also answers further connections
MAX_REFUSALS = 16  # then nobody is asked, until a command ends or the oldest is forgotten
REFUSAL_SECONDS = 600.0

_REMEMBERED = 1024
_TICK_SECONDS = 0.25
_LISTENER_SECONDS = 10.0  # a listener that has not called again by then is stopped or dead


class Running(Protocol):
    """What a question needs of a command or a shell."""

    @property
    def activity(self) -> Hashable | None:
        """A key that changes when it, or a shell's step, ends. None if nothing of it is left."""

    @property
    def line(self) -> str | list[str]: ...

    def postpone_timeout(self, seconds: float) -> None: ...


@dataclass
class _Question:
    number: int
    destination: Destination
    activities: frozenset[Hashable]
    commands: list[str | list[str]]
    pids: set[int] = field(default_factory=set)  # the commands that may be waiting for it
    connections: int = 0
    passed: set[str] = field(default_factory=set)  # the listeners that left it to the others
    answer: Answer | None = None


class _Given(NamedTuple):
    """An answer, with what was running when it was asked for."""

    answer: Answer
    at: float
    activities: frozenset[Hashable]


class Questions(QuestionOperations):
    def __init__(self, commands: Callable[[], Mapping[int, Running]], recorder: Recorder) -> None:
        self._commands, self._recorder = commands, recorder
        self._open: _Question | None = None
        self._count = 0
        self._silences = 0
        self._given: dict[Destination, _Given] = {}
        self._refusals: list[_Given] = []
        self._watching = Counter[str]()  # each listener's calls under way
        self._last_call: dict[str, float] = {}
        self._changed = Notifier()
        self._is_closed = False

    async def ask(self, destination: Destination) -> Answer:
        """The answer for one connection. This is `HostAccess.ask`."""
        silences = self._silences
        await self._changed.until(
            lambda: (
                not self._open
                or self._open.destination == destination
                or self._recent_answer(destination)
            )
        )
        if answer := self._recent_answer(destination):
            return answer
        if not (question := self._open):
            # If the person is away, the connections in the queue must not each wait in turn.
            if silences != self._silences or self._is_flooded() or not self._listening():
                return "no"
            question = self._put(destination)
        question.pids.update(self._activities())
        question.connections += 1
        try:
            await self._changed.until(lambda: question.answer)
        finally:
            question.connections -= 1
            if not question.connections:
                self._settle(question, "no", "withdrawn")
        return question.answer or "no"

    def blocked(self) -> list[Blocked]:
        """For a command that fails now: the host that it may have been waiting for."""
        return [Blocked("host", str(self._open.destination), "network.ask")] if self._open else []

    def close(self) -> None:
        self._is_closed = True
        if self._open:
            self._settle(self._open, "no", "withdrawn")
        self._changed.notify()

    async def watch_questions(self, *, listener: str, seen: int | None) -> QuestionData | None:
        self._watching[listener] += 1
        self._last_call.pop(listener, None)
        try:
            await self._changed.until(lambda: self._is_closed or self._open_number() != seen)
        finally:
            self._watching -= Counter([listener])
        if self._is_closed:
            return None
        self._last_call[listener] = time.monotonic()
        if not (question := self._open):
            return {"number": 0, "target": "", "commands": []}
        target = str(question.destination)
        return {"number": question.number, "target": target, "commands": question.commands}

    async def answer_question(self, *, listener: str, number: int, answer: Answer | None) -> None:
        if (question := self._open) and question.number == number:
            if answer:
                self._settle(question, answer if answer in ("once", "sandbox") else "no", "answer")
            else:
                question.passed.add(listener)
                self._changed.notify()

    def _open_number(self) -> int:
        return self._open.number if self._open else 0

    def _activities(self) -> dict[int, Hashable]:
        return {pid: now for pid, each in self._commands().items() if (now := each.activity)}

    def _listening(self) -> set[str]:
        stale = time.monotonic() - _LISTENER_SECONDS
        self._last_call = {name: at for name, at in self._last_call.items() if at > stale}
        return set() if self._is_closed else {*self._watching, *self._last_call}

    def _holds(self, given: _Given, seconds: float) -> bool:
        """Whether an answer is recent, and nothing that ran at the time has ended since."""
        running = set(self._activities().values())
        return time.monotonic() - given.at < seconds and given.activities <= running

    def _recent_answer(self, destination: Destination) -> Answer | None:
        given = self._given.get(destination)
        return given.answer if given and self._holds(given, BRIEF_SECONDS) else None

    def _is_flooded(self) -> bool:
        self._refusals = [each for each in self._refusals if self._holds(each, REFUSAL_SECONDS)]
        return len(self._refusals) >= MAX_REFUSALS

    def _put(self, destination: Destination) -> _Question:
        self._count += 1
        running = self._activities()
        lines = [self._recorder.redact(self._commands()[pid].line) for pid in running]
        question = _Question(self._count, destination, frozenset(running.values()), lines)
        self._open = question
        facts = {"question": question.number, **destination._asdict()}
        self._recorder.note("asked", **facts, pids=list(running))
        in_background(self._keep_open(question))
        self._changed.notify()
        return question

    async def _keep_open(self, question: _Question) -> None:
        """Stop the commands' clocks, and close the question once no answer can come or matter."""
        deadline = time.monotonic() + ANSWER_SECONDS

        def is_unheard() -> bool:
            return self._listening() <= question.passed

        while not await self._changed.until(lambda: question.answer or is_unheard(), _TICK_SECONDS):
            if question.pids.isdisjoint(self._activities()):
                self._settle(question, "no", "withdrawn")
            elif time.monotonic() >= deadline:
                self._silences += 1
                self._settle(question, "no", "silence")
            for command in self._commands().values():
                command.postpone_timeout(_TICK_SECONDS)
        self._settle(question, "no", "nobody")

    def _settle(self, question: _Question, answer: Answer, cause: str) -> None:
        if question.answer:
            return
        question.answer, self._open = answer, None
        facts = {"question": question.number, **question.destination._asdict()}
        self._recorder.note("answered", **facts, answer=answer, cause=cause)
        if cause in ("answer", "silence"):
            given = _Given(answer, time.monotonic(), question.activities)
            self._given.pop(question.destination, None)
            self._given[question.destination] = given
            if len(self._given) > _REMEMBERED:
                del self._given[next(iter(self._given))]
            if answer == "no":
                self._refusals.append(given)
                if self._is_flooded():
                    self._recorder.note("asking_paused", refusals=MAX_REFUSALS)
        self._changed.notify()
