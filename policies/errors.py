"""Every error that fumehood raises. A message names the cause and the fix."""


class FumehoodError(Exception):
    """The base of all of fumehood's errors."""


class UsageError(FumehoodError, ValueError):
    """A call was made wrongly."""


class PolicyError(FumehoodError):
    """A policy cannot be read, or asks for something impossible."""


class StartError(FumehoodError):
    """A sandbox could not start."""


class EnforcementError(StartError):
    """The runtime cannot enforce a control that the policy requires."""


class SandboxClosedError(FumehoodError):
    """The sandbox was closed, or its container is gone."""


class StateError(FumehoodError):
    """The state folder cannot be read or written."""


class UnknownProcessError(FumehoodError, LookupError):
    """No such process is visible here."""


class ProcessEndedError(FumehoodError):
    """The process or shell has ended, so the call cannot be carried out."""


class ShellBusyError(FumehoodError):
    """The shell is still running an earlier command."""


class WaitTimeoutError(FumehoodError, TimeoutError):
    """A wait ran out of time. Nothing was killed."""


class EnforcementWarning(UserWarning):
    """An optional control is not enforced."""
