"""A pool of sandboxes that are started before they are needed."""

import os
import weakref
from typing import TYPE_CHECKING, Self

from fumehood.api import arguments
from fumehood.api.approval import OnAsk
from fumehood.api.blocking import Blocking, blocking, blocking_as
from fumehood.api.client import Client, checked_config, resolved_settings
from fumehood.api.context import AsyncSandboxContext
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.sync_context import blocking_context
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.rpc.operations import Holder
from fumehood.base.settings.resolved import Settings
from fumehood.holder.opener import warn_of_gaps
from fumehood.holder.server import Served
from fumehood.holder.spares import Spares
from fumehood.holder.staleness import refuse_uncheckable
from fumehood.policies.errors import SandboxClosedError, UsageError
from fumehood.policies.resolved import asks_about
from fumehood.state.folder import open_store

if TYPE_CHECKING:
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime

MAX_SIZE = 256


@methods_report_shortage
class AsyncSandboxPool:
    """Sandboxes that are started ahead of need, for asyncio and trio.

    `take` hands one out, and another starts in the background. No sandbox is handed out twice.
    `SandboxPool` is the blocking form.

    Args:
        config: The settings of every sandbox. The default is `SandboxConfig()`.
        size: How many unused sandboxes are kept ready, from 1 to 256.
        runtime: A runtime's name or an adapter, in place of the config's.

    Attributes:
        config: The settings of every sandbox.

    Raises:
        UsageError: An argument is wrong, the config has `fresh_per_command`, or the pool could not
            tell when the image changes, as with a tag on Kubernetes.
        PolicyError: The policy cannot be read.
    """

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        size: int = 2,
        runtime: "str | Runtime | None" = None,
    ) -> None:
        self.config = given = checked_config(config)
        size = arguments.count("size", size, 1, MAX_SIZE)
        if given.fresh_per_command:
            raise UsageError(
                "a pool hands out one container at a time; turn fresh_per_command off, and take "
                "a sandbox for each command"
            )
        refuse_uncheckable(resolved_settings(given, runtime))
        self._store = store = open_store(given.state_dir)

        def load() -> Settings:
            return resolved_settings(given, runtime)._replace(state_dir=store.path)

        self._spares = Spares(load, store, size)
        self._runtime, self._pid = runtime, os.getpid()
        weakref.finalize(self, self._spares.close_soon).atexit = False

    async def __aenter__(self) -> Self:
        try:
            await self.fill()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @property
    def ready(self) -> int:
        """How many unused sandboxes have started."""
        return len(self._spares.ready)

    async def fill(self) -> None:
        """Wait until `size` sandboxes are ready. The start of a `with` block does this.

        Raises:
            StartError: A sandbox could not start.
            PolicyError: The policy cannot be read, or a pin or a ceiling refuses it.
            SandboxClosedError: The pool is closed.
        """
        self._check_owner()
        await on_hub(self._spares.fill)

    async def take(
        self,
        *,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        on_ask: OnAsk | None = None,
    ) -> AsyncSandboxContext:
        """Get a sandbox that nobody has used, and that is what a start would give now.

        If none is ready, or the policy, a ceiling, the image or the workspace has changed, one is
        started for this call.

        Args:
            registry: Where its processes are listed. The default is a new registry.
            scope: In place of `registry`: a registry together with its sub-agents'.
            on_ask: Decides on hosts and commands that the policy asks about, as for a context.

        Returns:
            A context, which has started. Its `close` does not wait for the container's removal.

        Raises:
            StartError: A sandbox had to start, and could not.
            PolicyError: The policy cannot be read, or a pin or a ceiling refuses it.
            UsageError: An argument is wrong, or the registry is in another state folder.
            SandboxClosedError: The pool is closed.
        """
        self._check_owner()
        context = AsyncSandboxContext(
            self.config, registry=registry, scope=scope, runtime=self._runtime, on_ask=on_ask
        )
        if context.registry.store.path != self._store.path:
            raise UsageError(f"the registry must be in the pool's state folder, {self._store.path}")
        taken: list[_Taken] = []

        async def take_one() -> None:
            taken.append(_Taken(self, self._spares, await self._spares.take(context.registry.name)))

        try:
            await on_hub(take_one)
            context.client = Client(context.registry, lambda: taken[0], on_ask)
            warn_of_gaps(taken[0].served)
            await context.client.holder()  # `on_ask` listens from now on
        except BaseException:  # it may have been handed out just as we were interrupted
            for source in taken:
                await source.close()
            raise
        return context

    async def close(self) -> None:
        """End every sandbox of the pool, also those in use, and wait until all are removed.

        It may be repeated.
        """
        if os.getpid() == self._pid:
            await on_hub(self._spares.close, shield=True)

    def _check_owner(self) -> None:
        if os.getpid() != self._pid:
            raise SandboxClosedError(
                "this pool belongs to the parent process; open a new one after a fork"
            )


class SandboxPool(Blocking[AsyncSandboxPool]):
    """Sandboxes that are started ahead of need, so that a caller does not wait for an engine.

    `take` hands one out, and another starts in the background. No sandbox is handed out twice.
    Threads may share one pool.

    Args:
        config: The settings of every sandbox. The default is `SandboxConfig()`.
        size: How many unused sandboxes are kept ready, from 1 to 256.
        runtime: A runtime's name or an adapter, in place of the config's.

    Raises:
        UsageError: An argument is wrong, the config has `fresh_per_command`, or the pool could not
            tell when the image changes, as with a tag on Kubernetes.
        PolicyError: The policy cannot be read.

    Example:
        ```python
        with SandboxPool(size=4) as pool, pool.take() as box:
            print(box.run_command("ls").stdout)
        ```
    """

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        size: int = 2,
        runtime: "str | Runtime | None" = None,
    ) -> None:
        self.aio = AsyncSandboxPool(config, size=size, runtime=runtime)

    def __enter__(self) -> Self:
        run_blocking(self.aio.__aenter__())
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def config(self) -> "SandboxConfig":
        """The settings of every sandbox."""
        return self.aio.config

    @property
    def ready(self) -> int:
        """How many unused sandboxes have started."""
        return self.aio.ready

    fill = blocking(AsyncSandboxPool.fill)
    take = blocking_as(blocking_context, AsyncSandboxPool.take)
    close = blocking(AsyncSandboxPool.close)


class _Taken:
    """The `Source` of a context that a pool handed out."""

    def __init__(self, pool: AsyncSandboxPool, spares: Spares, served: Served) -> None:
        self._pool = pool  # a pool that is collected closes, and would end this sandbox
        self._spares, self.served, self._pid = spares, served, os.getpid()
        self.settings = served.sandbox.started.settings
        self.asks_about = asks_about(self.settings.policy)
        weakref.finalize(self, spares.release_soon, served).atexit = False

    def for_listening(self, holder: Holder) -> Holder:
        return holder

    async def shared(self) -> Holder:
        return self.served.holder

    for_command = shared

    async def release(self, holder: Holder) -> None:
        """The sandbox goes on to the context's next command."""

    async def close(self) -> None:
        if os.getpid() == self._pid:
            await on_hub(lambda: self._spares.release(self.served), shield=True)
