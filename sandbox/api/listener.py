"""Brings a sandbox's questions about hosts to the caller's `on_ask`, and takes its answers back.

A connection can come at any time, also from a background process while the caller is busy. So a
thread waits for questions, and the callback runs in another, or on the caller's event loop.
"""

import contextlib
import inspect
import logging
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any

from fumehood.api.approval import AskTarget, OnAsk, Reply, as_answer, as_script
from fumehood.base.hub.blocking import is_blocking, run_blocking
from fumehood.base.rpc.operations import Answer, Holder, QuestionData
from fumehood.base.rpc.watchdog import HolderStoppedError
from fumehood.policies.errors import FumehoodError

_CHECK_SECONDS = 0.1
_log = logging.getLogger("fumehood")

_RunOnLoop = Callable[[Coroutine[Any, Any, Reply], AskTarget], Reply]


class Listener:
    """Listens to any number of sandboxes, and calls `on_ask` for one host at a time."""

    def __init__(self, on_ask: OnAsk) -> None:
        self._on_ask = on_ask
        self._name = os.urandom(8).hex()
        self._watched: dict[str, object] = {}  # by sandbox id
        self._turn = threading.Lock()
        self._run_on_loop: _RunOnLoop | None = None

    async def listen_to(self, holder: Holder) -> None:
        """Get its questions from now until it ends, or its connection is closed. Repeatable."""
        if not is_blocking():
            self._run_on_loop = _callers_loop()
        if holder.sandbox_id in self._watched:
            return
        await holder.watch_questions(listener=self._name, seen=None)
        if self._watched.setdefault(holder.sandbox_id, claim := object()) is claim:  # callers race
            _in_thread(self._watch, holder)

    def _watch(self, holder: Holder) -> None:
        seen, target = 0, AskTarget("")
        try:
            while question := run_blocking(self._next_change(holder, seen)):
                target.is_open = False
                if seen := question["number"]:
                    target = AskTarget(question["target"], "host")
                    _in_thread(self._answer, holder, question, target)
        finally:
            target.is_open = False
            self._watched.pop(holder.sandbox_id, None)

    async def _next_change(self, holder: Holder, seen: int) -> QuestionData | None:
        while True:
            with contextlib.suppress(HolderStoppedError):  # it asks again once it is resumed
                return await holder.watch_questions(listener=self._name, seen=seen)

    def _answer(self, holder: Holder, question: QuestionData, target: AskTarget) -> None:
        # An earlier call may still wait for a person, who must not be asked two things at once.
        while not self._turn.acquire(timeout=_CHECK_SECONDS):
            if not target.is_open:
                return
        answer: Answer | None = None
        try:
            if target.is_open:
                answer = as_answer(self._call(_as_one(question["commands"]), target))
        except Exception:
            _log.warning("on_ask failed, so it did not approve %s", target, exc_info=True)
        finally:
            self._turn.release()
        number = question["number"]
        run_blocking(holder.answer_question(listener=self._name, number=number, answer=answer))

    def _call(self, command: str | list[str], target: AskTarget) -> Reply:
        outcome = self._on_ask(command, target)
        if not inspect.isawaitable(outcome):
            return outcome
        if not self._run_on_loop:
            return run_blocking(_awaited(outcome))
        return self._run_on_loop(_awaited(outcome), target)


def _in_thread(work: Callable[..., None], *arguments: object) -> None:
    def run() -> None:
        with contextlib.suppress(FumehoodError):  # the sandbox or the connection has ended
            work(*arguments)

    threading.Thread(target=run, name="fumehood-ask", daemon=True).start()


def _as_one(commands: Sequence[str | list[str]]) -> str | list[str]:
    """The one command that is running, as it was given, or else all of them in one line."""
    return commands[0] if len(commands) == 1 else " & ".join(map(as_script, commands))


async def _awaited(outcome: Awaitable[Reply]) -> Reply:
    return await outcome


def _callers_loop() -> _RunOnLoop:
    with contextlib.suppress(KeyError, RuntimeError):
        return partial(_on_asyncio, sys.modules["asyncio"].get_running_loop())
    return partial(_on_trio, sys.modules["trio"].lowlevel.current_trio_token())


def _on_asyncio(loop: Any, work: Coroutine[Any, Any, Reply], target: AskTarget) -> Reply:
    """Run `work` on the loop, and cancel it if the question closes first."""
    future = sys.modules["asyncio"].run_coroutine_threadsafe(work, loop)
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while not done.wait(_CHECK_SECONDS):
        if not target.is_open:
            future.cancel()
    reply: Reply = None if future.cancelled() else future.result()
    return reply


def _on_trio(token: Any, work: Coroutine[Any, Any, Reply], target: AskTarget) -> Reply:
    trio = sys.modules["trio"]

    async def cancel_once_closed(scope: Any) -> None:
        while target.is_open:
            await trio.sleep(_CHECK_SECONDS)
        scope.cancel()

    async def run() -> Reply:
        reply = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(cancel_once_closed, nursery.cancel_scope)
            reply = await work
            nursery.cancel_scope.cancel()
        return reply

    with contextlib.suppress(trio.Cancelled):  # the caller's run is ending
        reply: Reply = trio.from_thread.run(run, trio_token=token)
        return reply
    return None
