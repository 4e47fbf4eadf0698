"""A registered extension: its manifest, pinned, and what the host lets it have."""

import fnmatch
import os
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

from fumehood.agents.extensions import manifest
from fumehood.agents.extensions.declarations import PROTOCOL
from fumehood.agents.extensions.errors import ExtensionError, MismatchError
from fumehood.agents.extensions.json_checks import JsonObject, checked
from fumehood.agents.extensions.services import Remembered, Services
from fumehood.base.settings.config import SandboxConfig
from fumehood.policies.model import Policy


class Plugin:
    """Creating one and `check_unchanged` both read files, so keep them off the hub."""

    def __init__(
        self,
        folder: str,
        config: SandboxConfig,
        granted: Collection[str] | None,
        settings: Mapping[str, Any],
        memory: Sequence[JsonObject],
    ) -> None:
        self.folder = os.path.realpath(os.path.expanduser(folder))
        self._pinned = manifest.read(self.folder)
        self.manifest = manifest.parse(self._pinned, self.folder)
        self.id, self.extension = self.manifest.name, self.manifest.extension
        self.permissions = frozenset(self.extension.permissions)
        if granted is not None and (excess := sorted(self.permissions - set(granted))):
            raise ExtensionError(
                f"the extension {self.id} asks for {', '.join(excess)}, which it was not "
                "granted. If you trust it with that, add it to `permissions`."
            )
        policy = config.policy if isinstance(config.policy, Policy) else Policy.load(config.policy)
        policy = policy.extended({"filesystem": {"workspace": "read-only"}})
        arguments: dict[str, Any] = dict(config) | {"policy": policy, "workspace": self.folder}
        self.config = SandboxConfig(**arguments)
        records = [checked(Remembered, record, "memory").model_dump() for record in memory]
        self.services = Services(
            self.id, self.permissions, self._with_defaults(settings, policy), records
        )
        program = self.extension.command
        is_own = "/" not in program and os.path.isfile(os.path.join(self.folder, program))
        self.command = [f"./{program}" if is_own else program, *self.extension.args]
        self._host_version = version("fumehood")

    def _with_defaults(self, chosen: Mapping[str, Any], policy: Policy) -> JsonObject:
        settings = dict(chosen)
        for entry in self.extension.config:
            value = chosen.get(entry.key, _passed(entry.secret_env, policy) or entry.default)
            if value is not None:
                settings[entry.key] = value
            elif entry.required:
                raise ExtensionError(
                    f"the extension {self.id} needs the setting {entry.key}. Give it in `settings`."
                )
        return settings

    def check_unchanged(self) -> None:
        try:
            if manifest.read(self.folder) != self._pinned:
                raise ExtensionError("its manifest has changed. Review it, and register it again.")
        except ExtensionError as error:
            raise MismatchError(str(error)) from None

    def initialize_params(self, root: str) -> JsonObject:
        return {
            "synaps_version": f"fumehood-{self._host_version}",
            "extension_protocol_version": PROTOCOL,
            "plugin_id": self.id,
            "plugin_root": root,
            "config": self.services.settings,
        }


def _passed(name: str | None, policy: Policy) -> str | None:
    """A host variable's value, but only if the policy passes it: a manifest may name any."""
    if not name or any(secret.from_env == name for secret in policy.secrets.values()):
        return None
    is_passed = any(fnmatch.fnmatchcase(name, pattern) for pattern in policy.environment.pass_)
    return os.environ.get(name) if is_passed else None
