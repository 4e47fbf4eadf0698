"""Starts a sandbox's write broker, and makes mounts in the sandbox while it runs."""

import contextlib
import errno
import mmap
import os
import socket
from collections.abc import Iterable, Iterator

from fumehood.policies.protected import context_of
from fumehood.policies.spec import Bind
from fumehood.runtimes import kernel_calls
from fumehood.runtimes.adapter import MountError
from fumehood.runtimes.broker import questions
from fumehood.runtimes.guest.handshake import GREETING_SECONDS
from fumehood.runtimes.ids import userns_step
from fumehood.runtimes.launcher import (
    CLONE_FLAGS,
    ROOT_FOLDER,
    ProgramError,
    Step,
    StepError,
    launch,
)
from fumehood.runtimes.linux import leftovers
from fumehood.runtimes.linux.cgroups import Cgroups
from fumehood.runtimes.linux.plan import Plan
from fumehood.runtimes.linux.rights import become_step, seccomp_step

_SHADOWS_INSIDE = "/.fumehood/shadows"
_INERT_WITHOUT_LINKS = 0x200000 | 0b110  # nosymfollow, nodev and nosuid
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)

_OWN_CALLS = """
    bind brk capget capset chmod clock_gettime close dup exit exit_group faccessat faccessat2
    fchdir fchmod fchmodat fchown fchownat fcntl fgetxattr flistxattr fremovexattr fsetxattr
    fstat fstatfs getcpu getdents64 ioctl linkat lstat mkdirat mknodat mmap mremap munmap
    newfstatat open openat openat2 pidfd_getfd pidfd_open poll ppoll pread64 process_vm_readv
    process_vm_writev read readlinkat recvmsg removexattr renameat2 restart_syscall
    sched_getaffinity sched_setaffinity sendmsg setfsgid setfsuid setgroups setxattr statx
    symlinkat truncate umask unlinkat utimensat write"""
_OWN_FILTER = {
    "defaultAction": "SCMP_ACT_ERRNO",
    "defaultErrnoRet": errno.ENOSYS,
    "syscalls": [{"names": _OWN_CALLS.split(), "action": "SCMP_ACT_ALLOW"}],
}


class BrokerProcess:
    """The holder's handle on a running broker. The container's removal ends the process."""

    def __init__(self, plan: Plan, cgroups: Cgroups, stream: socket.socket, guest: int) -> None:
        """`stream` and `guest` are those of a container that was started under the broker."""
        self._plan, self._guest = plan, guest
        self.shadows = os.path.realpath(plan.site.folder / "shadows")
        self.owner = (plan.identity.uid, plan.identity.gid) if plan.identity.privileged else None
        os.mkdir(self.shadows)
        os.chmod(self.shadows, 0o711)
        with contextlib.ExitStack() as always:
            from_guest = _receive_listener(stream, always)
            counters = kernel_calls.memfd_create("counters")
            always.callback(os.close, counters)
            os.ftruncate(counters, questions.COUNTERS.size)
            self.counters = mmap.mmap(counters, questions.COUNTERS.size)
            try:
                self.channel = self._launch(self._steps(cgroups))
            except StepError as error:
                if error.errno in _SHORTAGES:
                    raise
                raise StepError("broker", error.errno, str(error)) from None
            socket.send_fds(self.channel, [b"."], [counters, *from_guest])

    def mount(self, steps: Iterable[Step]) -> None:
        """Run `cover`, `uncover` and `whiteout` steps in a launcher that then exits."""
        entry: list[Step] = [("target", self._guest)]
        if not self._plan.identity.privileged:
            entry += [("join", "mounter"), ("unshare", CLONE_FLAGS["mount"])]
        try:
            self._launch([*entry, *steps, ("exit",)]).close()
        except StepError as error:
            raise MountError(error.errno, f"cannot mount in the sandbox: {error}") from None
        except ProgramError:
            raise MountError(errno.EIO, "cannot mount in the sandbox") from None

    def locate(self, path: str) -> tuple[str, str]:
        return f"/proc/{self._guest}/root", path[1:]

    def close(self) -> None:
        self.channel.close()
        self.counters.close()

    def _launch(self, steps: Iterable[Step]) -> socket.socket:
        return launch(steps, self._plan.site.folder / leftovers.LOG)

    def _steps(self, cgroups: Cgroups) -> Iterator[Step]:
        """The broker gets a root of its own, with the writable folders and no others. It has the
        commands' ids and capabilities, and the right to look into their processes."""
        plan, privileged = self._plan, self._plan.identity.privileged
        trees = sorted(plan.spec.shown, key=lambda bind: bind.target)
        writable = [bind for bind in trees if bind.writable]
        maps = {bind: ids for bind in writable if (ids := plan.id_mapped.get(bind.source))}
        slots = {ids: slot for slot, ids in enumerate(dict.fromkeys(maps.values()))}
        yield ("target", self._guest)
        yield from (userns_step(slot, ids) for ids, slot in slots.items())
        yield from ([("fork", 0, "")] if cgroups.prefix else cgroups.fork_steps(0))
        yield ("mark", str(plan.site.folder / leftovers.MARKS))
        if not privileged:
            yield ("join", "user")
            yield ("owner", plan.spec.user.uid, plan.spec.user.gid)
        yield ("unshare", CLONE_FLAGS["mount"])
        yield ("private",)
        yield ("stage", str(plan.site.folder / "bundle"))
        yield ("mkdir", ROOT_FOLDER, 0o755)
        yield ("mount", "tmpfs", ROOT_FOLDER, 0, "mode=755")
        yield ("bind", "/proc", f"{ROOT_FOLDER}/proc", 0, "", 1)
        for bind in (Bind(self.shadows, _SHADOWS_INSIDE), *writable):
            slot = slots[maps[bind]] if bind in maps else ""
            yield ("bind", bind.source, ROOT_FOLDER + bind.target, _INERT_WITHOUT_LINKS, slot, 1)
        yield ("seal", ROOT_FOLDER, 0)
        yield ("pivot", ROOT_FOLDER)
        if privileged:
            yield ("join", "user")
        yield become_step(plan.spec, "CAP_SYS_PTRACE")
        yield seccomp_step(_OWN_FILTER, plan.site.state_dir)
        described = ((bind.target, context_of(bind.source), int(bind.writable)) for bind in trees)
        settings = (int(plan.spec.guards_reads), plan.spec.user.uid, plan.spec.user.gid)
        yield ("serve", *settings, *(word for tree in described for word in tree))


def _receive_listener(stream: socket.socket, closing: contextlib.ExitStack) -> list[int]:
    """The seccomp listener, and the channel on which the guest takes connects."""
    stream.settimeout(GREETING_SECONDS)
    try:
        said, descriptors, _, _ = socket.recv_fds(stream, 1, 2)
    finally:
        stream.settimeout(None)
    for descriptor in descriptors:
        closing.callback(os.close, descriptor)
        os.set_inheritable(descriptor, False)
    if len(descriptors) == 2:
        return descriptors
    if said == b"-":  # for example, fumehood itself runs under a seccomp listener
        raise StepError("broker", errno.EBUSY, "the kernel gave no seccomp listener")
    if said:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    raise ProgramError
