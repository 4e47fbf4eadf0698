"""The host folders that one sandbox may write, and what their gates have in common."""

import threading
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from fumehood.base.hub.loop import in_worker
from fumehood.capabilities.workspace.held.commits import CommitWatcher
from fumehood.capabilities.workspace.held.gate import Gate
from fumehood.capabilities.workspace.held.roots import WritableRoots
from fumehood.capabilities.workspace.held.trust import Trust
from fumehood.capabilities.workspace.notices import Notices
from fumehood.policies.spec import ContainerSpec
from fumehood.runtimes.git import repository
from fumehood.runtimes.git.objects import ObjectReader
from fumehood.runtimes.host.survey import Survey
from fumehood.state.registry.database import Database

T = TypeVar("T")

_QUICK_SURVEY_SECONDS = 0.005  # a scan that takes longer is not repeated for every command
_PAUSE_FACTOR = 20  # the pause after a slow survey, as a multiple of its duration


class SharedFolders:
    """A gate for each writable folder. Use them only in a worker, and while holding `lock`."""

    def __init__(
        self, spec: ContainerSpec, db: Database, state_dir: Path, notices: Notices
    ) -> None:
        self.spec, self.db, self.notices = spec, db, notices
        self.lock = threading.RLock()
        self.reader = ObjectReader()
        self.trust = Trust(db, self.reader)
        self._roots = roots = WritableRoots(spec)
        self.protection, self.git_configs = roots.protection, roots.git_configs
        workspace = spec.workspace.path if spec.workspace else None
        self.commits = CommitWatcher(roots, self.trust, notices, workspace)
        self.gates = {
            root: Gate(root, roots, spec, db, self.trust, self.commits, notices)
            for root in roots.trees
        }
        self._state_dir = state_dir
        self._next_survey = 0.0

    async def locked(self, work: Callable[[], T]) -> T:
        """From the hub, run `work` in a worker that holds the lock."""

        def holding_the_lock() -> T:
            with self.lock:
                return work()

        return await in_worker(holding_the_lock)

    def gate_holding(self, path: str) -> Gate | None:
        found = self._roots.locate(path)
        return self.gates[found[0].root] if found else None

    def gate_of(self, path: str) -> Gate:
        gate = self.gate_holding(path)
        assert gate
        return gate

    def survey(self) -> None:
        """Scan for paths that are protected because of the user's links or git settings."""
        if (began := time.monotonic()) < self._next_survey:
            return
        for survey in self._surveys:
            found = survey.refresh()
            linked = survey.linked(found, self.spec.sharing.hooks, list(self.gates))
            self._roots.protect(linked.paths)
            self.protection.inodes |= linked.inodes
            configs = (c for top in found.repositories for c in repository.own_configs(top))
            self.git_configs.update(c for c in configs if self.gate_holding(c))
        if (took := time.monotonic() - began) > _QUICK_SURVEY_SECONDS:
            self._next_survey = began + took * _PAUSE_FACTOR

    @cached_property
    def _surveys(self) -> list[Survey]:
        return [Survey(root, self._state_dir) for root in self.gates]

    def close(self) -> None:
        self.reader.close()
        self._roots.close()
