"""Checks a command and turns it into the guest's spawn request."""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence

from fumehood.policies.errors import UsageError
from fumehood.policies.mounts import GUEST_PATH
from fumehood.policies.spec import ContainerSpec, User
from fumehood.policies.users import usual_user, variables_of
from fumehood.runtimes.guest import wire

MAX_COMMAND_BYTES = 3 << 19  # with its environment; three quarters of what Linux usually allows
MAX_ARGUMENT_BYTES = (128 << 10) - 1  # Linux's limit on one argument or variable
TERMINAL_ENV = {"TERM": "xterm-256color"}


class Launcher:
    """Knows one sandbox's shell, folder, environment and usual user."""

    def __init__(self, shell: str, cwd: str, env: Mapping[str, str], spec: ContainerSpec) -> None:
        self._own_uid, self._usual_user = spec.user.uid, usual_user(spec)
        self.shell = shell
        self.cwd = cwd
        self.next_tracer: Callable[[], Sequence[str]] | None = None  # set while recording
        limits = spec.declared.resource_limits if spec.declared else ()
        limited = [GUEST_PATH, "limit", *(":".join(map(str, each)) for each in limits), "--"]
        self._prefix = [os.fsencode(word) for word in limited] if limits else []
        self._env: dict[str, str] = {}
        self.add_variables(env)

    def add_variables(self, env: Mapping[str, str]) -> None:
        self._env.update(env)
        self._usual_variables = _variables({**self._env, "PWD": self.cwd})

    def spawn_body(
        self,
        command: str | Sequence[str],
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        flags: int = 0,
        size: Sequence[int] = (0, 0),
        shell_fd: int = 0,
        user: User | None = None,
    ) -> bytes:
        if user and user.uid != self._own_uid:
            env = {**variables_of(user), **(env or {})}
        folder = self.folder(cwd)
        variables = self._usual_variables
        if env or cwd:
            variables = _variables({**self._env, "PWD": folder, **(env or {})})
        if isinstance(command, str):
            argv = self._through_shell(to_bytes("the command", command))
        else:
            argv = [_argument("an argument", argument) for argument in command]
        if self.next_tracer and not shell_fd:
            argv = [*map(os.fsencode, self.next_tracer()), *argv]
        place = _argument("cwd", folder)
        sides, user = (size[0], size[1]), user or self._usual_user
        body = wire.spawn_body(place, self._prefix + argv, variables, flags, sides, shell_fd, user)
        if len(body) > MAX_COMMAND_BYTES:
            raise UsageError(
                f"the command and its environment are {len(body)} bytes, over the limit of "
                f"{MAX_COMMAND_BYTES}. Pass the data on stdin or in a file."
            )
        return body

    def folder(self, cwd: str | None) -> str:
        return posixpath.normpath(posixpath.join(self.cwd, cwd)) if cwd else self.cwd

    def require_shell(self) -> str:
        if not self.shell:
            raise UsageError(
                "this sandbox has neither bash nor sh. Give the command as a list of arguments, "
                "or use an image that has a shell."
            )
        return self.shell

    def _through_shell(self, script: bytes) -> list[bytes]:
        shell = os.fsencode(self.require_shell())
        if len(script) <= MAX_ARGUMENT_BYTES:
            dashed = script.startswith((b"-", b"+"))  # would be read as the shell's own option
            return [shell, b"-c", b" " * dashed + script, os.path.basename(shell)]
        # Too long for one argument, so the shell joins several, unparsed.
        starts = range(0, len(script), MAX_ARGUMENT_BYTES)
        parts = [script[start : start + MAX_ARGUMENT_BYTES] for start in starts]
        joined = b"".join(b"${%d}" % number for number in range(1, len(parts) + 1))
        return [shell, b"-c", b'eval "set --;' + joined + b'"', os.path.basename(shell), *parts]


def to_bytes(what: str, text: str) -> bytes:
    try:
        data = text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UsageError(f"{what} is not valid Unicode: it holds half a surrogate pair") from None
    if b"\0" in data:
        raise UsageError(f"{what} holds a NUL character; pass binary data on stdin or in a file")
    return data


def _argument(what: str, text: str) -> bytes:
    data = to_bytes(what, text)
    if len(data) > MAX_ARGUMENT_BYTES:
        raise UsageError(
            f"{what} is {len(data)} bytes, over Linux's limit of {MAX_ARGUMENT_BYTES}. "
            "Pass it on stdin or in a file."
        )
    return data


def _variables(env: Mapping[str, str]) -> list[bytes]:
    for name in env:
        if not name or "=" in name:
            raise UsageError(f"{name!r} cannot be a variable's name: it is empty or holds '='")
    return [_argument(f"the variable {name!r}", f"{name}={value}") for name, value in env.items()]
