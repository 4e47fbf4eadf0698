"""The model that every format is read into: subjects, and facts about what each may do."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, unique
from typing import NamedTuple

from fumehood.policies.audit.tree import ForeignLine
from fumehood.policies.document import Document
from fumehood.policies.places import Place
from fumehood.policies.resolved import ResolvedPolicy


@unique
class Grant(Enum):
    """A permission, or a control that is off. Adding one loosens the sandbox."""

    PRIVILEGED = "is privileged"
    HOST_PROCESS = "is a Windows host process"
    HOST_NAMESPACE = "shares the host's {} namespace"
    JOINED_NAMESPACE = "joins a namespace: {}"
    CAPABILITY = "has the capability {}"
    DEFAULT_CAPABILITIES = "does not drop ALL capabilities"
    ESCALATION = "can gain privileges"
    ROOT = "runs as root"
    MAYBE_ROOT = "is not kept from running as root"
    SECCOMP_OFF = "has no system call filter"
    SECCOMP_UNSET = "names no seccomp profile"
    SECCOMP_DENYLIST = "allows each system call that its filter does not name"
    SYSTEM_CALL = "may call {}"
    PROFILE = "uses the profile {}"
    APPARMOR_OFF = "has the AppArmor profile {}"
    SELINUX = "sets SELinux {}"
    UNMASKED_PROC = "has /proc unmasked"
    UNMASKED_OWN_PROC = "has /proc unmasked, in a user namespace"
    SYSCTL = "sets {}"
    READS = "reads the host's {}"
    WRITES = "writes the host's {}"
    VOLUME = "has a volume of type {}"
    SHARED_MOUNT = "shares mounts under {} with the host"
    DEVICE = "has the device {}"
    WRITABLE_ROOT = "has a writable root"
    READS_WORKSPACE = "reads the workspace"
    DRAFTS_WORKSPACE = "writes to a copy of the workspace"
    WRITES_WORKSPACE = "writes the workspace on the host"
    TOOLCHAINS = "sees the caller's toolchains"
    UNHIDES = "excepts {} from hiding"
    PORT = "publishes {}"
    PROBE_HOST = "has the node connect to {}"
    DEFAULT_BRIDGE = "is on the default bridge"
    NETWORK = "has a network"
    HOST = "may connect to {}"
    SECRET = "may send the secret {}"
    SECRET_VALUE = "has a secret in the variable {}"
    PASSES = "gets the caller's variable {}"
    ANY_COMMAND = "may run any command that is not denied"
    COMMAND = "may run {}"
    ASKED_HOST = "may connect to {} after asking"
    ASKED_COMMAND = "may run {} after asking"
    UNLIMITED = "has no {} limit"
    OPTIONAL = "may start without {}"
    RESTARTS = "restarts without a bound of 5"
    NO_HEALTH_CHECK = "has no health check"
    CGROUP_PARENT = "has the cgroup parent {}"
    HOOK = "runs {} on the host"
    RUNTIME_FLAG = "sets the runtime flag {}"
    SECRET_ARGUMENT = "has a secret in a command, at {}"
    UNPINNED_IMAGE = "names its image without a digest"
    ACCOUNT_TOKEN = "mounts a token of the service account {}"
    CLAIM = "mounts the claim {}"
    SANDBOX_OFF = "runs commands with no sandbox: {}"
    FILES_OPEN = "has no isolation of files"
    WEAKER_RUNTIME = "may run on the runtime {}"
    UNSANDBOXED = "runs {} outside the sandbox"
    ASKED_ESCAPE = "may run a command outside the sandbox after asking"
    NO_APPROVAL = "uses {} without asking"
    TOOL = "may use {} without asking"
    READS_HOST = "reads every file of the host that is not denied"
    ANY_SOCKET = "may connect to every Unix socket"
    WEAKENED = "weakens the sandbox with {}"
    EXCEPTION = "makes an exception with {}"
    UNDECIDED = "{}"


@unique
class Guard(Enum):
    """A restriction. Removing one loosens the sandbox."""

    HIDES = "hides {}"
    PROTECTS = "keeps {} read-only"
    DROPS = "drops the capability {}"
    DENIES = "denies {}"
    ASKS = "asks before {}"
    BLOCKS = "blocks {}"
    USER_NAMESPACE = "has a user namespace"
    RUNTIME = "uses the runtime {}"


@unique
class Mistake(Enum):
    """A setting that cannot do what it says. It neither loosens nor tightens."""

    UNSENDABLE_SECRET = "allows no host of the secret {}"


Kind = Grant | Guard | Mistake


@unique
class Limit(Enum):
    """A numeric limit. Raising one loosens the sandbox."""

    MEMORY = "memory"
    CPUS = "cpus"
    PROCESSES = "processes"
    SCRATCH = "scratch"
    OUTPUT = "output"
    TIMEOUT = "timeout"
    MAX_TIMEOUT = "max_timeout"


def fingerprint(text: str) -> str:
    """A short stand-in for a text that cannot be shown whole."""
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]


def place_of(file: str, line: int) -> Place:
    """A line of `file`, unless the line says that it is another file's."""
    return Place(line.file if isinstance(line, ForeignLine) else file, int(line))


class Fact(NamedTuple):
    kind: Kind
    value: str
    place: Place

    def __str__(self) -> str:
        return str(self.kind.value).format(self.value)


@dataclass
class Subject:
    """A policy, a container, or the settings that a pod's containers share."""

    name: str
    place: Place
    part: str = ""  # which container of a pod
    file: str = ""  # the audited file, if the subject is declared in one that this leads to
    facts: list[Fact] = field(default_factory=list)
    limits: dict[Limit, tuple[float, Place]] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.name} {self.part}".rstrip()

    def add(self, kind: Kind, at: int | Place, value: str = "") -> None:
        self.facts.append(Fact(kind, value, self._place(at)))

    def limit(self, limit: Limit, at: int | Place, amount: float | None) -> None:
        """Record a limit. None, 0 and -1 all mean no limit, as engines write it."""
        if amount is not None and amount > 0:
            self.limits[limit] = amount, self._place(at)
        else:
            self.add(Grant.UNLIMITED, at, limit.value)

    def forget(self, *kinds: Kind) -> None:
        self.facts = [fact for fact in self.facts if fact.kind not in kinds]

    def _place(self, at: int | Place) -> Place:
        return at if isinstance(at, Place) else place_of(self.file or self.place.file, at)


@dataclass(frozen=True)
class Source:
    """One file, or a preset."""

    name: str
    subjects: list[Subject]
    followed: Sequence[str] = ()  # the other files that it extends, includes or names
    policy: ResolvedPolicy | None = None  # set only for a fumehood policy
    documents: Sequence[Document] = ()  # that policy's `extends` chain, base first

    @property
    def digest(self) -> str | None:
        return self.policy.digest if self.policy else None
