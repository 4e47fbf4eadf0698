"""The second extension, which only judges the calls of synaps's own tools.

synaps sends an extension one request at a time, and runs a call whose hook has waited 5 seconds.
An extension that also ran tools would keep hooks waiting for as long as a command takes.
"""

import asyncio
import time
from collections.abc import Callable

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import explain, log
from fumehood.agents.servers.synaps.manifest import PROTOCOL
from fumehood.agents.servers.synaps.responder import Responder
from fumehood.agents.servers.synaps.rules import judge_host_call, unjudged
from fumehood.agents.servers.wire import Wire
from fumehood.policies.model import Policy

# Hooks that come with no pause may have queued behind each other, so they share this time.
QUEUE_SECONDS = 3.0
_PAUSE_SECONDS = 0.25


async def serve(load_policy: Callable[[], Policy], wire: Wire) -> None:
    judge = _Judge(load_policy)
    methods = {"initialize": judge.initialize, "hook.handle": judge.hook, "info.get": judge.info}
    await Responder(wire, lambda: methods).serve()


class _Judge:
    """It never fails, because synaps runs a call whose hook fails or whose extension is absent."""

    def __init__(self, load_policy: Callable[[], Policy]) -> None:
        self._load_policy = load_policy
        self._policy: Policy | None = None
        self._seconds_spent = self._answered_at = 0.0

    async def initialize(self, params: Message) -> Message:
        try:
            self._policy = self._load_policy()
        except Exception as error:
            log.warning(f"synaps's own shell is blocked until this is mended: {explain(error)}")
        return {"protocol_version": PROTOCOL, "capabilities": {}}

    async def info(self, params: Message) -> Message:
        return {"capabilities": [], "models": []}

    async def hook(self, event: Message) -> Message:
        began = time.monotonic()
        if began - self._answered_at > _PAUSE_SECONDS:
            self._seconds_spent = 0.0
        try:
            judging = asyncio.to_thread(self._judge, event)
            return await asyncio.wait_for(judging, QUEUE_SECONDS - self._seconds_spent)
        except TimeoutError:
            return unjudged("that takes too long; send fewer or shorter commands at once")
        except Exception as error:
            return unjudged(explain(error))
        finally:
            self._answered_at = time.monotonic()
            self._seconds_spent += self._answered_at - began

    def _judge(self, event: Message) -> Message:
        self._policy = self._policy or self._load_policy()
        return judge_host_call(self._policy, event)
