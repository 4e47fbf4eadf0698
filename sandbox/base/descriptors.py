"""Reports a lack of file descriptors as a FumehoodError, wherever in a call it shows."""

import errno
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from fumehood.policies.errors import FumehoodError

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

NONE_LEFT = "this program has no descriptors left. Close some sandboxes, or raise ulimit -n."
EXHAUSTED = (errno.EMFILE, errno.ENFILE)
_CO_COROUTINE = 0x80  # as in `inspect`, which is too slow to load for `exec`


def _report(error: OSError) -> None:
    if error.errno in EXHAUSTED and not isinstance(error, FumehoodError):
        raise FumehoodError(NONE_LEFT) from error


def reports_shortage(function: Function) -> Function:
    """Decorate a function or coroutine to raise FumehoodError when descriptors run out.

    Any step can run out, even an import.
    """

    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except OSError as error:
            _report(error)
            raise

    async def call_async(*arguments: Any, **keywords: Any) -> Any:
        try:
            return await function(*arguments, **keywords)
        except OSError as error:
            _report(error)
            raise

    wrapper = call_async if function.__code__.co_flags & _CO_COROUTINE else call
    return cast(Function, functools.wraps(function)(wrapper))


def methods_report_shortage(kind: Class) -> Class:
    """Applies `reports_shortage` to the constructor and the public methods of a class."""
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name != "__init__":
            continue
        if isinstance(member, classmethod):
            setattr(kind, name, classmethod(reports_shortage(member.__func__)))
        elif isinstance(member, FunctionType):
            setattr(kind, name, reports_shortage(member))
    return kind
