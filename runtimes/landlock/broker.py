"""The holder's handle on the broker of a sandbox with no namespaces."""

import mmap
import os
import socket
import struct
import threading
from collections.abc import Iterable

from fumehood.runtimes.broker import questions
from fumehood.runtimes.landlock.view import SHADOWS, View
from fumehood.runtimes.launcher import ProgramError, Step

_LOG_LENGTH = struct.Struct("=I")  # it follows the counters, and the log of covers follows it
_LOG_AT = questions.COUNTERS.size + _LOG_LENGTH.size
_VERBS = {"cover": "+", "whiteout": "+", "hide": "!", "uncover": "-"}


class EmulatingBroker:
    """Where a broker with namespaces has mounts made, this one is sent a log of covers."""

    def __init__(self, view: View, stream: socket.socket, owner: tuple[int, int] | None) -> None:
        """The broker has sent its descriptors on `stream` before the start returned."""
        self._view, self.owner = view, owner
        self.shadows = f"{view.folder}/{SHADOWS}"
        self._covers: dict[str, str] = {}  # a path inside -> the host's, or "" for a whiteout
        self._logged, self._lock = 0, threading.Lock()
        _, descriptors, _, _ = socket.recv_fds(stream, 1, 2)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        if len(descriptors) != 2:
            for descriptor in descriptors:
                os.close(descriptor)
            raise ProgramError
        self.channel, self._log = socket.socket(fileno=descriptors[0]), open(descriptors[1], "wb")  # noqa: SIM115
        self.counters = mmap.mmap(descriptors[1], _LOG_AT)

    def mount(self, steps: Iterable[Step]) -> None:
        with self._lock:
            entries = []
            for verb, *words in steps:
                source, path = words[:2] if verb in ("cover", "hide") else ("", words[0])
                if verb == "uncover":
                    self._covers.pop(str(path), None)
                else:
                    self._covers[str(path)] = str(source)
                inside = str(source).removeprefix(f"{self._view.folder}/")
                entries.append(f"{_VERBS[str(verb)]}{path}\0{inside}\0")
            self._log.seek(_LOG_AT + self._logged)
            self._logged += self._log.write(os.fsencode("".join(entries)))
            self._log.flush()
            _LOG_LENGTH.pack_into(self.counters, questions.COUNTERS.size, self._logged)

    def locate(self, path: str) -> tuple[str, str]:
        covered, real = path, self._view.on_host(path)
        while covered and covered not in self._covers:
            covered = covered.rpartition("/")[0]
        if not covered or (covered == path and not os.path.lexists(real)):
            return "/", real[1:]
        source = self._covers[covered] or f"{self.shadows}/deleted"
        is_spent = self._covers[covered] and not os.path.lexists(source)
        return "/", (real if is_spent else source + path.removeprefix(covered))[1:]

    def close(self) -> None:
        self.channel.close()
        self.counters.close()
        self._log.close()
