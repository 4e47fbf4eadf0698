"""The host folders that one sandbox may write, and what their gates have in common."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from fumehood.base.hub.loop import in_worker
from fumehood.capabilities.workspace.commits import Commits
from fumehood.capabilities.workspace.gate import Gate
from fumehood.capabilities.workspace.notices import Notices
from fumehood.capabilities.workspace.protection import Protection
from fumehood.capabilities.workspace.trust import Trust
from fumehood.policies.paths import within, within_any
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.host.survey import Survey
from fumehood.state.registry.database import Database

T = TypeVar("T")

_QUICK_SURVEY_SECONDS = 0.005  # one that takes longer is not repeated for every command
_REST_PER_SURVEY = 20  # times as long as it took


class SharedFolders:
    """Whoever uses a gate holds `lock`, on a worker."""

    def __init__(
        self, spec: ContainerSpec, db: Database, state_dir: Path, notices: Notices
    ) -> None:
        self.spec, self.db, self.notices = spec, db, notices
        self.lock = threading.RLock()
        self.reader = ObjectReader()
        self.trust = Trust(db, self.reader)
        self.commits = Commits(self)
        self.gates = {root: Gate(self, root) for root in spec.writable if os.path.isdir(root)}
        self.protection = Protection((), spec.sharing.lifted)
        self.protect(spec.sharing.protected)
        self.git_configs = set(spec.sharing.git_configs)
        self._state_dir = state_dir
        self._next_survey = 0.0

    async def locked(self, work: Callable[[], T]) -> T:
        """Do work with the gates, from the hub."""

        def holding_the_lock() -> T:
            with self.lock:
                return work()

        return await in_worker(holding_the_lock)

    def gate_holding(self, path: str) -> Gate | None:
        roots = [root for root in self.gates if within(path, root)]
        return self.gates[max(roots, key=len)] if roots else None

    def gate_of(self, path: str) -> Gate:
        gate = self.gate_holding(path)
        assert gate
        return gate

    def protect(self, paths: Iterable[str]) -> None:
        self.protection.add(p for p in paths if within_any(p, self.gates) and p not in self.gates)

    def watch_config(self, path: str) -> None:
        self.git_configs.add(path)

    def tell(self, root: str, name: str, kind: str, remark: str = "") -> None:
        """Name a path in the next result, relative to the workspace if it lies there."""
        path, workspace = f"{root}/{name}", self.spec.workspace
        shown = path.removeprefix(f"{workspace.path}/") if workspace else path
        setting = "filesystem.write" if kind == "protected" else "filesystem.workspace"
        self.notices.add(path, kind, f"{shown} {remark}" if remark else shown, setting)

    def survey(self) -> None:
        """Find what the person's links and git settings have come to protect."""
        if (began := time.monotonic()) < self._next_survey:
            return
        for survey in self._surveys:
            found = survey.refresh()
            linked = survey.linked(found, self.spec.sharing.hooks, list(self.gates))
            self.protect(linked.paths)
            self.protection.inodes |= linked.inodes
            configs = (c for top in found.repositories for c in repository.own_configs(top))
            self.git_configs.update(c for c in configs if self.gate_holding(c))
        if (took := time.monotonic() - began) > _QUICK_SURVEY_SECONDS:
            self._next_survey = began + took * _REST_PER_SURVEY

    @cached_property
    def _surveys(self) -> list[Survey]:
        return [Survey(root, self._state_dir) for root in self.gates]

    def close(self) -> None:
        self.reader.close()
        for gate in self.gates.values():
            gate.tree.close()
