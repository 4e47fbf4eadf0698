"""Reads a batch: JSON lines of `{"id", "tool", "arguments"}`. A bad line spoils only itself."""

import codecs
import json
import re
from dataclasses import dataclass, field
from typing import Any

from fumehood.agents.jsonrpc.json_keys import without_repeats
from fumehood.policies.document import suggest
from fumehood.policies.errors import UsageError

MAX_BYTES = 64 << 20
MAX_CALLS = 100_000
MAX_ID = 256

_LONGEST_FOLDER = 100
_KEYS = ("id", "tool", "arguments")
_EXAMPLE = '{"id": "test", "tool": "run_command", "arguments": {"command": "make test"}}'


@dataclass
class Call:
    line: int
    id: str | int | None = None
    tool: str | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    fault: str | None = None  # why it cannot be run

    @property
    def name(self) -> str:
        return f"line {self.line}" if self.id is None else str(self.id)

    @property
    def folder_name(self) -> str:
        """The folder for the call's files. The line number makes it unique; the id is sanitised."""
        words = re.findall(r"[A-Za-z0-9_]+", "" if self.id is None else str(self.id))
        return "-".join(["line", str(self.line), *words])[:_LONGEST_FOLDER]


def read_calls(data: bytes) -> list[Call]:
    if len(data) > MAX_BYTES:
        raise UsageError(f"the batch is over {MAX_BYTES >> 20} MiB; split it")
    calls: list[Call] = []
    first_lines: dict[str, int] = {}
    for number, raw in enumerate(_as_utf8(data).splitlines(), 1):
        line = raw.removeprefix(codecs.BOM_UTF8)  # on any line, since files may be concatenated
        if not line.strip():
            continue
        if len(calls) == MAX_CALLS:
            raise UsageError(f"the batch has over {MAX_CALLS:,} calls; split it")
        calls.append(call := Call(number))
        try:
            _fill(call, _decode(line))
            if (first := first_lines.setdefault(call.name, number)) != number:
                raise UsageError(f"line {first} has the same id; give each line its own")
        except UsageError as error:
            call.fault = str(error)
    if not calls:
        raise UsageError(f"the batch has no calls; write one a line, such as {_EXAMPLE}")
    return calls


def _as_utf8(data: bytes) -> bytes:
    """Bad bytes in UTF-8 are kept, so that they spoil only their own line."""
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape").encode(
            errors="surrogateescape"
        )
    except UnicodeError:
        raise UsageError("the batch is not valid UTF-16; save it as UTF-8") from None


def _decode(line: bytes) -> Any:
    try:
        value = json.loads(line.decode(), object_pairs_hook=without_repeats)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except UsageError:
        raise
    except UnicodeDecodeError:
        raise UsageError("not UTF-8; save the file as UTF-8") from None
    except UnicodeEncodeError:
        raise UsageError("a \\u escape is half of a surrogate pair; complete it") from None
    except json.JSONDecodeError as error:
        where = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise UsageError(f"not JSON ({where}); write one whole object on each line") from None
    except ValueError:
        raise UsageError("a number is NaN, infinite or too long; write an ordinary one") from None
    except RecursionError:
        raise UsageError("nested too deeply to be a tool call") from None
    return value


def _fill(call: Call, value: Any) -> None:
    if not isinstance(value, dict):
        raise UsageError(f"each line must be one object, such as {_EXAMPLE}")
    name, tool, arguments = map(value.get, _KEYS)
    if name is not None and (type(name) not in (str, int) or not 0 < len(str(name)) <= MAX_ID):
        raise UsageError(f'"id" must be a whole number, or a string of 1 to {MAX_ID} characters')
    call.id = name
    for key in value:
        if key not in _KEYS:
            raise UsageError(f"{key!r:.60} is not a key of a call. {suggest(key, _KEYS)}")
    if not isinstance(tool, str) or not 0 < len(tool) <= MAX_ID:
        raise UsageError('"tool" must name a tool, such as "run_command"')
    call.tool = tool
    if isinstance(arguments, str):  # some models' APIs give arguments as a JSON string
        try:
            arguments = _decode(arguments.encode())
        except UsageError:
            arguments = False
    if not isinstance(arguments, dict | None):
        raise UsageError('"arguments" must be an object, such as {"command": "ls"}')
    call.arguments = arguments or {}
