"""The enforcement report: what holds in one running sandbox, control by control."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fumehood.policies.errors import EnforcementError

CONTROLS = {
    "namespaces": "own mount, process, IPC and host name namespaces",
    "user": "commands have no more rights on the host than an ordinary user",
    "user.switching": "the users inside are distinct, and those that may can become another",
    "capabilities": "no capabilities beyond the policy's, and no others can be gained",
    "seccomp": "only allowed system calls reach the host's kernel",
    "network": "no route out",
    "network.allow": "only the listed hosts can be reached, through a proxy outside the sandbox",
    "secrets": "a secret's value stays outside the sandbox, and goes only to its own hosts",
    "filesystem.root": "the host's or image's root cannot be changed",
    "filesystem.workspace": "the workspace is mounted as the policy says",
    "filesystem.protected": "what a command writes to a path that the host runs is held",
    "filesystem.hide": "hidden paths cannot be read",
    "filesystem.setuid": "no setuid or setgid file can be left on the host",
    "limits.memory": "memory is limited",
    "limits.cpus": "CPU time is limited",
    "limits.processes": "the number of processes is limited",
    "limits.scratch": "scratch space is limited",
    "process_tracking": "a command's whole tree can be found and killed",
}


@dataclass(frozen=True)
class Control:
    """One restriction that the policy asks for, and whether it holds in this sandbox.

    Attributes:
        name: Which control it is, such as "limits.memory".
        enforced: Whether it holds.
        detail: How it is enforced. If it is not, the reason and the fix as one text.
        reason: Why it is not enforced. Empty if it is.
        fix: What would make it hold. Empty if it holds, or if no fix is known.
    """

    name: str
    enforced: bool
    detail: str
    reason: str = ""
    fix: str = ""


@dataclass(frozen=True)
class EnforcementReport:
    """What really holds in one sandbox, for each control that its policy asks for.

    Iterate over it for the controls, index it by a control's name, or print it as a table.

    Attributes:
        runtime: The name of the runtime that started the sandbox.
        controls: The controls. Those that the policy does not ask for are left out.
    """

    runtime: str
    controls: tuple[Control, ...]

    def __iter__(self) -> Iterator[Control]:
        return iter(self.controls)

    def __contains__(self, name: object) -> bool:
        return any(control.name == name for control in self)

    def __getitem__(self, name: str) -> Control:
        return {control.name: control for control in self}[name]

    def __str__(self) -> str:
        rows = (
            f"  {c.name:22}{'enforced' if c.enforced else 'NOT ENFORCED':14}{c.detail}"
            for c in self
        )
        return "\n".join([f"runtime: {self.runtime}", *rows])

    @property
    def not_enforced(self) -> tuple[Control, ...]:
        """The controls that do not hold. A running sandbox's are all optional ones."""
        return tuple(control for control in self if not control.enforced)

    def require_all_but(self, optional: frozenset[str]) -> None:
        """Check that every control holds, apart from the optional ones.

        Args:
            optional: The names of the controls that need not hold.

        Raises:
            EnforcementError: Another control is not enforced.
        """
        if missing := [control for control in self.not_enforced if control.name not in optional]:
            names = ", ".join(f'"{control.name}"' for control in missing)
            lines = [
                f"{self.runtime} cannot enforce what the policy requires:",
                *(f"  {control.name}: {control.detail}" for control in missing),
                f"To run without, add to the policy: [enforcement] optional = [{names}]",
            ]
            raise EnforcementError("\n".join(lines))

    def to_dict(self) -> dict[str, Any]:
        """Convert the report to plain data.

        Returns:
            A dict that JSON can hold, with the keys "runtime" and "controls".
        """
        return {"runtime": self.runtime, "controls": [{**vars(control)} for control in self]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "EnforcementReport":
        """Rebuild a report from plain data.

        Args:
            data: What `to_dict` returned, in this release or an earlier one.

        Returns:
            The report.
        """
        controls = (
            Control(c["name"], c["enforced"], c["detail"], c.get("reason", ""), c.get("fix", ""))
            for c in data["controls"]
        )
        return cls(data["runtime"], tuple(controls))
