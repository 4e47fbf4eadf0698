"""The settings editor, in which the user chooses a preset."""

from collections.abc import Callable

from fumehood.agents.jsonrpc.framing import Message
from fumehood.agents.servers.service import ToolService
from fumehood.policies.errors import FumehoodError, UsageError
from fumehood.policies.model import Policy
from fumehood.policies.presets import PRESETS

FIELD = "preset"

# Gives a preset with the command line's options applied. Raises if it may not be chosen.
PolicyOf = Callable[[str], Policy]

_MOVES = {"Up": -1, "Char(k)": -1, "Down": 1, "Char(j)": 1}
_WARNING = "Enter chooses. A change ends the sandbox, with its processes and scratch files."


class PresetEditor:
    def __init__(self, service: ToolService, policy_of: PolicyOf) -> None:
        self._service, self._policy_of = service, policy_of
        self._cursor = 0

    async def open(self, params: Message) -> Message:
        current = [index for index, name in enumerate(PRESETS) if self._is_current(name)]
        self._cursor = current[0] if current else 0
        return self._render()

    async def key(self, params: Message) -> Message:
        moved = self._cursor + _MOVES.get(str(params.get("key")), 0)
        self._cursor = min(max(moved, 0), len(PRESETS) - 1)
        return self._render()

    async def commit(self, params: Message) -> Message:
        """synaps saves `value` unless `ok` is false, and gives it back in `initialize`."""
        try:
            if params.get("field") != FIELD:
                raise UsageError(f"the only setting is {FIELD!r}")
            await self.choose(params.get("value"))
        except FumehoodError as error:
            return {"ok": False, "error": str(error)}
        return {"ok": True, "value": params["value"]}

    async def choose(self, name: object) -> None:
        if not isinstance(name, str) or name not in PRESETS:
            raise UsageError(f"{name!r:.60} is not a preset; choose from {', '.join(PRESETS)}")
        policy = self._policy_of(name)
        if policy.digest != self._service.policy.digest:
            self._service.config = self._service.config.model_copy(update={"policy": policy})
            await self._service.close()

    def _is_current(self, name: str) -> bool:
        return not self._objection(name) and (
            self._policy_of(name).digest == self._service.policy.digest
        )

    def _objection(self, name: str) -> str | None:
        try:
            self._policy_of(name)
        except FumehoodError as error:
            return str(error)
        return None

    def _render(self) -> Message:
        rows = [
            {"label": name, "selectable": False}
            if self._objection(name)
            else {"label": name, "marker": "*" if self._is_current(name) else " ", "data": name}
            for name in PRESETS
        ]
        footer = self._objection(PRESETS[self._cursor]) or _WARNING
        return {"render": {"rows": rows, "cursor": self._cursor, "footer": footer}}
