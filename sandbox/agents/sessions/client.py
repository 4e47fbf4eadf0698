"""The internals of a session admin: one frame of one session, and its registry rows.

The plugin uses it through `admin.client`. It is no part of the public interface.
"""

import hashlib
import json
import re
import sqlite3
from collections.abc import Collection, Mapping
from typing import Any

from fumehood.agents.sessions.values import MAX_IDS, MAX_MESSAGE_BYTES, as_json, not_visible
from fumehood.agents.sessions.writing import write
from fumehood.api import arguments
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.registry import ProcessRegistry
from fumehood.base.results import ProcessInfo
from fumehood.policies.errors import UsageError
from fumehood.state.registry import events, grants, handles, processes
from fumehood.state.registry.database import Database
from fumehood.state.registry.processes import check_name

MAX_SIGNAL_NAMES = 100
_SIGNAL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CAUSES = {"occurrence_id", "subscription_id"}


class SessionClient:
    def __init__(
        self,
        registry: ProcessRegistry,
        session: str,
        frame: str | None,
        sandbox: AsyncSandboxContext | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.registry, self.sandbox, self.env = registry, sandbox, dict(env or {})
        self.session = check_name("a session", session)
        self.frame = None if frame is None else check_name("a frame", frame)
        self.key = grants.grantee_of(registry.name, session, frame)

    @property
    def db(self) -> Database:
        return self.registry.store.db

    @property
    def box(self) -> AsyncSandboxContext:
        if not self.sandbox:
            raise UsageError(
                "this admin has only a registry; make it from a sandbox to run anything"
            )
        return self.sandbox

    def find(self, process_id: str) -> ProcessInfo | None:
        return processes.find(self.db, self.registry.name, process_id)

    def granted(self, process_id: str) -> ProcessInfo:
        info = self.find(process_id)
        if not info or not grants.holds(self.db, self.key, info.pid):
            raise not_visible(process_id)
        return info

    def running(self) -> list[ProcessInfo]:
        return grants.running(self.db, self.registry.name, self.key)

    async def register(self, row: handles.Registration) -> tuple[int, bool]:
        scope = self.registry.name
        return await write(self.db, lambda db: handles.register(db, scope, self.key, row))

    async def transfer(self, target: "SessionClient", process_ids: Collection[str]) -> None:
        moved = {
            self.granted(name).pid: name
            for name in arguments.items("process_ids", process_ids, MAX_IDS)
        }

        def move(db: sqlite3.Connection) -> None:
            for pid, name in moved.items():
                if not grants.revoke(db, self.key, pid):
                    raise not_visible(name)
                grants.add(db, target.key, pid)

        await write(self.db, move)

    async def release_all_but(
        self, keep: Collection[str], source: str, reason: str
    ) -> list[ProcessInfo]:
        """Release the other handles.

        Return the running work that no frame holds any more, and record a cancel request for it.
        """
        kept = {
            info.pid for name in arguments.items("keep", keep, MAX_IDS) if (info := self.find(name))
        }
        others = [info for info in grants.held(self.db, self.key) if info.pid not in kept]

        def release(db: sqlite3.Connection) -> list[ProcessInfo]:
            released = [info for info in others if grants.revoke(db, self.key, info.pid)]
            orphans = [i for i in released if not i.ending and not grants.is_held(db, i.pid)]
            for info in orphans:
                events.request_cancel(db, info.pid, source, reason)
            return orphans

        return await write(self.db, release)

    async def begin_run(self) -> None:
        await write(self.db, lambda db: handles.begin_run(db, self.key))

    async def end_run(self) -> None:
        await write(self.db, lambda db: handles.end_run(db, self.key))

    async def alive_from_run(self) -> list[ProcessInfo]:
        """The handles that this frame started in this run and holds, if any process still runs."""
        started = handles.started_in_run(self.db, self.key)
        live = [info for info in await self.registry.alist() if info.pid in started]
        return [info for info in live if grants.holds(self.db, self.key, info.pid)]

    def describe(
        self,
        label: str | None = None,
        definition: Mapping[str, Any] | None = None,
        signals: Collection[str] = (),
        caused_by: Mapping[str, str] | None = None,
        rerunnable: bool = False,
    ) -> dict[str, Any]:
        """The stored details of a handle that this frame starts."""
        for name in (names := arguments.items("signals", signals, MAX_SIGNAL_NAMES)):
            if not (isinstance(name, str) and _SIGNAL_NAME.fullmatch(name)):
                raise UsageError(f"a signal's name is 1 to 64 of A-Z a-z 0-9 _ -, not {name!r}")
        if not isinstance(definition, dict | None):
            raise UsageError(f"a definition must be a dict, not {type(definition).__name__}")
        if not isinstance(caused_by, dict | None) or set(caused_by or ()) - _CAUSES:
            raise UsageError("caused_by must be a dict of occurrence_id, subscription_id or both")
        return {
            "label": None if label is None else check_name("a label", label),
            "definition": json.loads(as_json("the definition", definition, MAX_MESSAGE_BYTES)),
            "signals": sorted(set(names)),
            "session": self.session,
            "caused_by": {key: check_name(key, id) for key, id in (caused_by or {}).items()},
            "rerunnable": bool(rerunnable),
        }


def digest(*asked: object) -> str:
    """A hash to store in place of an environment or arguments, which may hold secrets."""
    text = json.dumps(asked, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
