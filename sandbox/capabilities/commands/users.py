"""Finds the user that a call names, in the sandbox's own account files as they are now."""

import asyncio
import os
from collections.abc import Callable
from typing import Any

from fumehood.base.hub.loop import in_worker
from fumehood.base.rpc.operations import FileOperations
from fumehood.capabilities.files.jobs import run_job
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.spec import ContainerSpec, User
from fumehood.policies.users import ONE_ID_FIX, find_user
from fumehood.runtimes.select import LANDLOCK

MAX_ACCOUNT_FILE_BYTES = 1 << 20


class Users:
    """`files` must read with the guest's own rights."""

    def __init__(
        self,
        spec: ContainerSpec,
        files: FileOperations,
        check_open: Callable[[], None],
        audit: Callable[..., object],
        runtime: str,
    ) -> None:
        self._runtime = runtime
        self._spec, self._files, self._check_open, self._audit = spec, files, check_open, audit

    async def find(self, wanted: str | None) -> User | None:
        """Return the user to switch to, or None where the sandbox's own user is meant."""
        spec, own = self._spec, self._spec.user
        if wanted is None:
            return None
        self._check_open()
        if not spec.can_switch_users:
            if wanted in (own.name, str(own.uid), f"{own.uid}:{own.gid}", f"{own.name}:{own.name}"):
                return None
            self._audit("denied", kind="user", target=wanted[:200], setting="user")
            raise PolicyError(f"cannot run as {wanted!r:.80}: {self._why_one_user()}")
        passwd, group = await asyncio.gather(self._read("/etc/passwd"), self._read("/etc/group"))
        return await in_worker(lambda: find_user(wanted, passwd, group))

    def _why_one_user(self) -> str:
        if self._runtime == LANDLOCK:
            return (
                "landlock has only your own user, whatever the policy. Fix: name no user, or use a "
                "runtime that has namespaces; `fumehood doctor` says what those lack here"
            )
        if self._spec.lacks_ids:
            return f"this sandbox has one id, as you have no subordinate ones. Fix: {ONE_ID_FIX}"
        return (
            f"the policy gives this sandbox one user, {self._spec.user.name!r}. "
            'Fix: use the preset container, or set user = "image" or "root" in the policy'
        )

    async def _read(self, path: str) -> str:
        content = bytearray()

        async def keep(data: bytes) -> None:
            content.extend(data)
            if len(content) > MAX_ACCOUNT_FILE_BYTES:
                raise UsageError(
                    f"the sandbox's {path} has over {MAX_ACCOUNT_FILE_BYTES} bytes. Shorten it."
                )

        try:
            await run_job(self._files, "read", path, 0, MAX_ACCOUNT_FILE_BYTES + 1, sink=keep)
        except FileNotFoundError:
            return ""
        return os.fsdecode(bytes(content))


def on_record(user: User | None) -> dict[str, Any]:
    """What the audit log says of the user that a call named."""
    return {"user": {"name": user.name, "uid": user.uid, "gid": user.gid}} if user else {}
