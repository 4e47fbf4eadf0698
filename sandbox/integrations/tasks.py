"""Starts an evaluation task's services for a harness, which runs many copies at once."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fumehood.base.settings.resolved import Settings
from fumehood.compose.api import as_one_of_many, bring_up
from fumehood.compose.loading import Inline, Request, load
from fumehood.compose.model import Project
from fumehood.compose.project import RunningProject


async def start_task(
    files: Sequence[str | Inline],
    settings: Settings,
    variables: Mapping[str, str],
    is_offline: bool = False,
) -> RunningProject:
    """With `is_offline` the services reach only each other. Their builds keep the network."""

    def read() -> tuple[Project, Settings]:
        project = as_one_of_many(load(Request(files, variables=variables), settings))
        services = {  # copies cannot share a port of the host, so each gets any that is free
            name: each._replace(ports=[port._replace(host_port=0) for port in each.ports])
            for name, each in project.services.items()
        }
        # Most tasks' only command is one that sleeps, so no trial waits to see that fail.
        watched = project.watched_seconds * (len(services) > 1)
        project = project._replace(
            services=services, is_offline=is_offline, watched_seconds=watched
        )
        return project, settings

    return await bring_up(read)


def inline(name: str, document: Mapping[str, Any], folder: str, is_literal: bool = True) -> Inline:
    """A Compose file made from data. If `is_literal`, a `$` in it is no variable."""
    text = json.dumps(document, ensure_ascii=False, indent=1)
    return Inline(name, text.replace("$", "$$") if is_literal else text, folder)
