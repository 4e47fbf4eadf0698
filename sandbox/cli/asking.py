"""Puts a sandbox's questions to the person at the terminal, while its command runs there."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from fumehood.api.approval import AskTarget, Reply, excerpt, excerpt_lines
from fumehood.base.rpc.operations import Answer
from fumehood.base.timeouts import ANSWER_SECONDS, Deadline
from fumehood.cli import prompt

_CHECK_SECONDS = 0.1


def ask(
    command: str | list[str],
    target: AskTarget,
    terminal: threading.Lock,
    is_over: Callable[[], bool],
) -> Reply:
    """Answer as `on_ask` does. Whoever passes output or keys on holds `terminal` to do so."""
    deadline = Deadline(ANSWER_SECONDS)

    def is_wanted() -> bool:
        return target.is_open and not (deadline.passed or is_over())

    choices: dict[Answer, str]
    if target.kind == "host":
        question = f"Let the sandbox connect to {target}?"
        choices = {"once": "to allow it once", "sandbox": "for this sandbox"}
        context = [f"Running: {excerpt(command, 200)}"]
    else:
        question, choices = f"Run {excerpt(target)}?", {"once": "to run it"}
        first, *rest = excerpt_lines(command)
        context = ["In:", first, *rest] if rest else [f"In: {first}"] * (first != excerpt(target))
    with _holding(terminal, is_wanted) as is_held:
        if not is_held:
            return None
        return prompt.choose(question, choices, context=context, is_wanted=is_wanted)


@contextlib.contextmanager
def _holding(lock: threading.Lock, is_wanted: Callable[[], bool]) -> Iterator[bool]:
    while is_wanted():
        if lock.acquire(timeout=_CHECK_SECONDS):
            try:
                yield is_wanted()
            finally:
                lock.release()
            return
    yield False
