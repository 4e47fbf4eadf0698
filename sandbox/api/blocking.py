"""Makes a blocking class from an async one, keeping each method's signature and docstring."""

import functools
import inspect
import re
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from fumehood.base.hub.blocking import run_blocking

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")
Inner = TypeVar("Inner")


class Blocking(Generic[Inner]):
    """A blocking class, whose methods drive those of an async twin.

    Attributes:
        aio: The async twin, for use from asyncio or trio. Both act on the same thing.
    """

    def __init__(self, aio: Inner) -> None:
        self.aio = aio

    def __repr__(self) -> str:
        return repr(self.aio)


def blocking(
    method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Blocking[Inner], P], T]:
    return blocking_as(lambda value: value, method)


def blocking_as(
    convert: Callable[[T], U], method: Callable[Concatenate[Inner, P], Coroutine[Any, Any, T]]
) -> Callable[Concatenate[Blocking[Inner], P], U]:
    """Like `blocking`, but pass the result through `convert`, to wrap it in a blocking class."""
    name = method.__name__

    def call(self: Blocking[Inner], /, *args: P.args, **kwargs: P.kwargs) -> U:
        return convert(run_blocking(getattr(self.aio, name)(*args, **kwargs)))

    functools.update_wrapper(call, method)
    if returns := re.fullmatch(r"Async(\w+)", _name_of(method.__annotations__.get("return"))):
        # So that `help` names the blocking class.
        vars(call)["__signature__"] = inspect.signature(method).replace(
            return_annotation=returns[1]
        )
    return call


def _name_of(annotation: object) -> str:
    return annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")


def blocking_maker(
    convert: Callable[[T], U], constructor: Callable[P, Coroutine[Any, Any, T]]
) -> Callable[P, U]:
    """Like `blocking_as`, but for an async function or class method, which takes no `self`."""

    def make(*args: P.args, **kwargs: P.kwargs) -> U:
        return convert(run_blocking(constructor(*args, **kwargs)))

    functools.update_wrapper(make, constructor)
    return make
