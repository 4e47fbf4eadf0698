"""Every error that fumehood raises. A message names the cause and the fix."""


class FumehoodError(Exception):
    """The base of all of fumehood's errors. The message names the cause and the fix."""


class UsageError(FumehoodError, ValueError):
    """A call had a wrong argument, or came at the wrong time. It is also a ValueError."""


class PolicyError(FumehoodError):
    """A policy cannot be read or asks for something impossible, or it refuses the call."""


class StartError(FumehoodError):
    """A sandbox could not start. Nothing was run, and nothing is left behind."""


class EnforcementError(StartError):
    """The runtime cannot enforce a control that the policy requires."""


class SandboxClosedError(FumehoodError):
    """The sandbox was closed, or was lost. It is never started again in silence."""


class StateError(FumehoodError):
    """The state folder cannot be used: it is full, damaged, locked or from a newer version."""


class UnknownProcessError(FumehoodError, LookupError):
    """No process with that pid or process_id is visible here. It is also a LookupError."""


class UnknownUserError(UsageError):
    """The sandbox has no user or group of that name. It is also a UsageError."""


class ProcessEndedError(FumehoodError):
    """The process or shell has ended, so the call cannot be carried out."""


class ShellBusyError(FumehoodError):
    """The shell is still running an earlier command."""


class WaitTimeoutError(FumehoodError, TimeoutError):
    """A wait ran out of time, and nothing was killed. It is also a TimeoutError."""


class EnforcementWarning(UserWarning):
    """The runtime does not enforce a control that the policy marks optional."""


class BuildError(FumehoodError):
    """A Dockerfile cannot be read, asks for what is refused, or has a step that failed."""


class ComposeError(FumehoodError):
    """A Compose file cannot be read, asks for what is refused, or has a service that failed."""
