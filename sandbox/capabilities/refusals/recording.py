"""The exact record of what commands missed, from which a policy is learnt. It is for a person."""

import errno
import os
from collections.abc import Sequence

from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import FileOperations, MissesData
from fumehood.capabilities.files.jobs import run_job
from fumehood.capabilities.refusals.layout import READ, WRITE, Layout, Refusal
from fumehood.policies import syscalls
from fumehood.policies.mounts import GUEST_PATH, SHARED_MEMORY
from fumehood.runtimes.guest import misses
from fumehood.runtimes.guest.misses import Access, Miss
from fumehood.runtimes.host import presence, sensitive
from fumehood.runtimes.linux.rights import syscall_name

MAX_PATHS = 4096  # the latest are kept


class Recording:
    """Has the guest trace each command, and reads what it wrote down."""

    def __init__(self, layout: Layout, files: FileOperations) -> None:
        self._layout, self._files = layout, files
        self._records: list[str] = []

    def next_tracer(self) -> list[str]:
        """The arguments to put before the next command's."""
        self._records.append(f"{SHARED_MEMORY}/.fumehood-record-{len(self._records)}")
        return [GUEST_PATH, "record", self._records[-1], *self._layout.whole_trees, "--"]

    async def read(self) -> MissesData:
        records = [await self._read_record(path) for path in tuple(self._records)]
        return await in_worker(self._summarise, records)

    async def _read_record(self, path: str) -> bytes | None:
        data = bytearray()

        async def keep(piece: bytes) -> None:
            data.extend(piece[: misses.MAX_RECORD_BYTES - len(data)])

        try:
            await run_job(self._files, "read", path, 0, misses.MAX_RECORD_BYTES, sink=keep)
        except OSError:
            return None
        return bytes(data)

    def _summarise(self, records: Sequence[bytes | None]) -> MissesData:
        noted = [miss for record in records for miss in misses.parse(record or b"")]
        is_whole = None not in records and all(miss.access != Access.LOST for miss in noted)
        paths: dict[tuple[str, str, str, str, bool], None] = {}
        calls: dict[str, None] = {}
        for miss in sorted(noted, key=lambda miss: miss.last_us, reverse=True):
            if miss.access == Access.SYSCALL and (name := _refused_call(miss)):
                calls[name] = None
            elif miss.path and (refusal := self._on_host(miss)):
                path, host_path, setting, is_credential = refusal
                paths[path, host_path, miss.access.name.lower(), setting, is_credential] = None
        return {
            "paths": list(paths)[:MAX_PATHS][::-1],
            "syscalls": list(calls)[::-1],
            "is_complete": is_whole and len(paths) <= MAX_PATHS,
        }

    def _on_host(self, miss: Miss) -> Refusal | None:
        """The refusal, unless the command would have missed the path on the host too."""
        refusal = self._layout.refusal(miss)
        if not refusal or refusal.setting not in (READ, WRITE):
            return refusal
        real = presence.real_path(refusal.host_path)
        if not real and miss.access == Access.WRITE:
            real = presence.real_path(os.path.dirname(refusal.host_path))
            return refusal if real else None
        if real and sensitive.may_hold_credentials(real):
            return refusal._replace(is_credential=True)
        return refusal if real else None


def _refused_call(miss: Miss) -> str | None:
    name = syscall_name(miss.syscall)
    if not name or name in syscalls.ALLOWED or name in syscalls.PROBES:
        return None
    is_listed = name in (*syscalls.FORBIDDEN, "chroot", "clone")
    return name if is_listed == (miss.errno == errno.EPERM) else None
