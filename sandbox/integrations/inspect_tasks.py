"""Finds out what an Inspect task's sandbox config means: a policy, a Compose project, or both."""

import logging
import os
from collections import defaultdict
from typing import NamedTuple

from inspect_ai.util import (
    ComposeConfig,
    SandboxEnvironmentConfigType,
    is_compose_yaml,
    is_dockerfile,
)

from fumehood.base.settings.config import SandboxConfig
from fumehood.compose.loading import USUAL_NAMES, Inline
from fumehood.integrations.tasks import inline
from fumehood.policies.errors import UsageError
from fumehood.policies.presets import PRESETS

TASK_FILES = [*USUAL_NAMES, "Dockerfile"]

# By config, the folders of the tasks that have it. Inspect tells a sample nothing of its task's.
_folders: defaultdict[str, set[str]] = defaultdict(set)


class Meaning(NamedTuple):
    config: SandboxConfig
    project: str | Inline | None


def note_task_here(config: SandboxEnvironmentConfigType | None) -> None:
    """Inspect prepares each task in that task's folder."""
    _folders[repr(config)].add(os.getcwd())
    settings = meaning_of(config).config
    if _has_own_files(settings) and (unused := _beside(os.getcwd())):
        logging.getLogger("fumehood").warning(
            "%s is not used: the config names an image, a snapshot or a workspace", unused
        )


def forget_tasks(config: SandboxEnvironmentConfigType | None) -> None:
    _folders.pop(repr(config), None)


def meaning_of(config: SandboxEnvironmentConfigType | None) -> Meaning:
    folders = _folders.get(repr(config)) or set()
    if isinstance(config, ComposeConfig):
        document = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        folder = min(folders, default=os.getcwd())
        return Meaning(SandboxConfig(), inline("the ComposeConfig", document, folder, False))
    if is_dockerfile(config) or is_compose_yaml(config):
        return Meaning(SandboxConfig(), _project_of(config))
    settings = _settings(config)
    found = set() if _has_own_files(settings) else set(map(_beside, folders))
    if len(found) > 1:
        raise UsageError(
            "tasks in several folders share one sandbox config, and not one Dockerfile or Compose "
            "file. Name each task's file as its config, and set the policy with FUMEHOOD_POLICY."
        )
    path = next(iter(found), None)
    return Meaning(settings, _project_of(path) if path else None)


def _has_own_files(config: SandboxConfig) -> bool:
    return bool(config.image or config.snapshot or config.workspace)


def _beside(folder: str) -> str | None:
    return next(filter(os.path.isfile, (os.path.join(folder, name) for name in TASK_FILES)), None)


def _project_of(path: str) -> str | Inline:
    """A Dockerfile alone stands for what Inspect's own provider makes of one."""
    if not is_dockerfile(path):
        return path
    folder, name = os.path.split(os.path.abspath(path))
    build = {"context": ".", "dockerfile": name}
    service = {"build": build, "command": "tail -f /dev/null", "network_mode": "none"}
    return inline(name, {"services": {"default": service}}, folder)


def _settings(config: SandboxEnvironmentConfigType | None) -> SandboxConfig:
    if isinstance(config, str):
        # Inspect takes any string for a file, and puts the task's folder before it.
        name = os.path.basename(config)
        is_preset = name in PRESETS and not os.path.lexists(config)
        config = SandboxConfig(policy=name if is_preset else config)
    if not isinstance(config, SandboxConfig | None):
        raise UsageError(
            "the fumehood sandbox takes a Dockerfile, a Compose file, a preset's name, a policy "
            f"file or a SandboxConfig, not {type(config).__name__}"
        )
    settings = config or SandboxConfig()
    if settings.fresh_per_command:
        raise UsageError("a sample needs one container throughout; turn fresh_per_command off")
    return settings
