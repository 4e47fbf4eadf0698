"""What an extension may ask of its host: its own settings and its own memory, and no other's."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Annotated, Any

from pydantic import Field

from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.json_checks import (
    Filled,
    JsonObject,
    Name,
    Shape,
    at_most,
    checked,
    quoted,
    size_of,
)
from fumehood.agents.jsonrpc import framing

MAX_SETTINGS, MAX_RECORDS = 512, 4096


class _Key(Shape):
    key: Name


class _Assignment(_Key):
    value: Annotated[Any, at_most(16 << 10)]


class _Owned(Shape):
    namespace: str | None = None


class _Record(_Owned):
    content: Annotated[Filled, at_most(16 << 10)]
    tags: list[Annotated[str, at_most(64)]] = Field(default=[], max_length=32)
    meta: Annotated[Any, at_most(4096)] = None


class _Query(_Owned):
    content_contains: str | None = None
    tag_prefix: str | None = None
    since_ms: int | None = None
    until_ms: int | None = None
    limit: Annotated[int, Field(ge=0)] | None = None

    def finds(self, record: JsonObject) -> bool:
        at, prefix = record["timestamp_ms"], self.tag_prefix
        return (
            (self.since_ms or 0) <= at <= (at if self.until_ms is None else self.until_ms)
            and (prefix is None or any(tag.startswith(prefix) for tag in record["tags"]))
            and (self.content_contains or "").lower() in record["content"].lower()
        )


class Remembered(_Record):
    timestamp_ms: int


class Services:
    def __init__(
        self,
        owner: str,
        permissions: Collection[str],
        settings: JsonObject,
        memory: list[JsonObject],
    ) -> None:
        self.settings, self.memory = settings, memory
        self._owner, self._permissions = owner, permissions
        self._lock = threading.Lock()  # all sessions share the settings and the memory
        self._methods: dict[str, tuple[str | None, Callable[[object], JsonObject]]] = {
            "config.get": (None, self._get),
            "config.set": ("config.write", self._set),
            "config.subscribe": ("config.subscribe", lambda _: {"ok": True}),
            "memory.append": ("memory.write", self._append),
            "memory.query": ("memory.read", self._query),
        }

    def answer(self, id: object, method: str, params: object) -> framing.Message:
        if method not in self._methods:
            unknown = f"method not found: {quoted(method)}"
            return framing.error_response(id, framing.METHOD_NOT_FOUND, unknown)
        permission, serve = self._methods[method]
        try:
            if permission and permission not in self._permissions:
                raise ExtensionError(f"permission denied: {permission} required")
            with self._lock:
                return framing.response(id, serve({} if params is None else params))
        except ExtensionError as error:
            return framing.error_response(id, framing.INVALID_PARAMS, str(error))

    def _get(self, params: object) -> JsonObject:
        return {"value": self.settings.get(checked(_Key, params, "config.get").key)}

    def _set(self, params: object) -> JsonObject:
        request = checked(_Assignment, params, "config.set")
        if request.key not in self.settings and len(self.settings) >= MAX_SETTINGS:
            raise ExtensionError(f"there are {MAX_SETTINGS} settings already")
        self.settings = self.settings | {request.key: request.value}
        return {"ok": True}

    def _append(self, params: object) -> JsonObject:
        record = checked(_Record, params, "memory.append")
        self._check_owner(record)
        if len(self.memory) >= MAX_RECORDS:
            raise ExtensionError(f"the memory holds {MAX_RECORDS} records already")
        stamp = {"timestamp_ms": time.time_ns() // 10**6}
        self.memory.append(record.model_dump() | stamp | {"namespace": self._owner})
        return {"ok": True, **stamp}

    def _query(self, params: object) -> JsonObject:
        query = checked(_Query, params, "memory.query")
        self._check_owner(query)
        found: list[JsonObject] = []
        room = framing.MAX_BODY // 2
        for record in filter(query.finds, reversed(self.memory)):
            room -= size_of(record)
            if room < 0 or len(found) == (50 if query.limit is None else query.limit):
                break
            found.append(record)
        return {"records": found}

    def _check_owner(self, request: _Owned) -> None:
        if request.namespace not in (None, self._owner):
            raise ExtensionError(f"the namespace must be the extension's own, {self._owner}")
