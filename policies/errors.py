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


class EnforcementWarning(UserWarning):
    """An optional control is not enforced."""
