"""An extension's plugin.json. Its author is not trusted, so it can grant nothing of the host."""

import json
import logging
import os
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from fumehood.agents.extensions.declarations import Declarations
from fumehood.agents.extensions.errors import ExtensionError
from fumehood.agents.extensions.hooks import KINDS, Subscription
from fumehood.agents.extensions.json_checks import (
    Filled,
    JsonObject,
    Name,
    Shape,
    at_most,
    check_plain,
    checked,
    quoted,
)
from fumehood.agents.jsonrpc.json_keys import without_repeats
from fumehood.policies.document import suggest
from fumehood.policies.escaping import printable
from fumehood.policies.paths import within
from fumehood.policies.reading import NotRegularError, TooLargeError, read_bounded

PLACE = ".synaps-plugin/plugin.json"
MAX_BYTES = 4 << 20  # its declarations must also fit in one frame

_WITH_HOOKS = ("tools.intercept", "tools.transform_output", "privacy.llm_content")
_STANDALONE = (
    *(f"{kind}.register" for kind in ("tools", "providers", "context_providers")),
    *("memory.read", "memory.write", "config.write", "config.subscribe"),
    *("audio.input", "audio.output"),
)
PERMISSIONS = (*_WITH_HOOKS, "session.lifecycle", "session.drive", *_STANDALONE)


def _permission(name: str) -> str:
    if name not in PERMISSIONS:
        raise ValueError(f"{name} is not a permission. {suggest(name, PERMISSIONS)}")
    return name


def _argument(text: str) -> str:
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError("holds a character that no argument can")
    return text


_Argument = Annotated[str, at_most(64 << 10), AfterValidator(_argument)]


class _Setting(Shape):
    key: Name
    required: bool = False
    default: Any = None
    secret_env: Name | None = None


class _Deferred(Declarations):
    context_providers: list[JsonObject] = Field(default=[], max_length=16)
    lifecycle: Literal["hook", "user"] | None = None


class _ExtensionTable(Shape):
    runtime: Literal["process"]
    command: Annotated[Filled, at_most(4096), AfterValidator(_argument)]
    args: list[_Argument] = Field(default=[], max_length=256)
    protocol_version: Literal[1] = 1
    permissions: list[Annotated[Name, AfterValidator(_permission)]] = Field(
        default=[], max_length=64
    )
    hooks: list[Subscription] = Field(default=[], max_length=256)
    config: list[_Setting] = Field(default=[], max_length=256)
    deferred: _Deferred | None = None

    @property
    def declared(self) -> _Deferred:
        return self.deferred or _Deferred()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        declared = self.declared
        needs = {
            KINDS[subscription.hook].permission: subscription.hook for subscription in self.hooks
        }
        for kind in ("tools", "providers", "context_providers"):
            if getattr(declared, kind):
                needs[f"{kind}.register"] = f"deferred.{kind}"
        for permission, user in needs.items():
            if permission not in self.permissions:
                raise ValueError(f'{user} needs "{permission}" in permissions')
        if not self.hooks and not set(self.permissions) & set(_STANDALONE):
            raise ValueError(f"needs a hook, or one of the permissions {', '.join(_STANDALONE)}")
        if declared.lifecycle == "hook" and not self.hooks:
            raise ValueError('the lifecycle "hook" needs an entry in hooks')
        if declared.lifecycle == "user" and declared.listing():
            raise ValueError('the lifecycle "user" cannot go with tools or providers')
        return self


class _Command(Shape):
    name: Name
    interactive: bool = False


class ExtensionManifest(Shape):
    name: Name
    version: Annotated[str, at_most(256)] | None = None
    description: Annotated[str, at_most(4096)] | None = None
    commands: list[_Command] = Field(default=[], max_length=256)
    settings: Any = None
    extension: _ExtensionTable

    @property
    def interactive_commands(self) -> list[str]:
        return [command.name for command in self.commands if command.interactive]


def read(folder: str) -> bytes:
    """Read the manifest in the real path `folder`, refusing a link that leads out of it."""
    shown = printable(f"{folder}/{PLACE}")
    try:
        path = os.path.realpath(f"{folder}/{PLACE}")
        if not within(path, folder):
            raise ExtensionError(f"{shown} leads out of its folder. Put the file itself there.")
        return read_bounded(path, MAX_BYTES, regular_only=True)
    except NotRegularError:
        raise ExtensionError(f"{shown} is not a regular file. Put the manifest there.") from None
    except TooLargeError:
        size = f"{MAX_BYTES >> 20} MiB"
        raise ExtensionError(f"{shown} is over {size}. Is it the right file?") from None
    except OSError as error:
        raise ExtensionError(
            f"cannot read {shown}: {error.strerror}. Give the folder that holds .synaps-plugin."
        ) from None


def parse(raw: bytes, folder: str) -> ExtensionManifest:
    shown = printable(f"{folder}/{PLACE}")
    try:
        data = json.loads(raw, object_pairs_hook=without_repeats)
        check_plain(data)
    except UnicodeDecodeError:
        raise ExtensionError(f"{shown} is not UTF-8. Save it as UTF-8.") from None
    except RecursionError:
        raise ExtensionError(f"{shown} is nested too deeply. Is it the right file?") from None
    except ValueError as error:
        raise ExtensionError(
            f"{shown} is not valid JSON: {quoted(error)}. "
            "Write one object, with straight double quotes, no comments and no trailing commas."
        ) from None
    manifest = checked(ExtensionManifest, data, shown)
    for mistake in _ignored_subscriptions(data):
        logging.getLogger("fumehood.extensions").warning("%s: %s", shown, mistake)
    return manifest


def _ignored_subscriptions(data: JsonObject) -> Iterator[str]:
    """Yield a warning for each misplaced or misspelt hook key.

    The protocol ignores unknown keys, but a user may rely on the hook as a guard.
    """
    extension = data["extension"]
    deferred = extension.get("deferred") or {}
    for place, misplaced in (
        ("hooks", data.get("hooks")),
        ("extension.hook", extension.get("hook")),
        ("extension.deferred.hooks", deferred.get("hooks")),
    ):
        if misplaced:
            yield f"{place} is ignored. Subscribe under extension.hooks."
    known = list(Subscription.model_fields)
    for index, subscription in enumerate(extension.get("hooks", ())):
        if unknown := next((key for key in subscription if key not in known), None):
            yield f"extension.hooks.{index}.{quoted(unknown)} is ignored. {suggest(unknown, known)}"
