"""A sandbox: a runtime, a config and a process registry, tied together."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

from fumehood.api import arguments, ending
from fumehood.api.approval import OnAsk
from fumehood.api.arguments import PIPE, AnyUser, CommandLine, Environment, Folder, Input
from fumehood.api.client import Client, checked_config, resolved_settings
from fumehood.api.detached import Connection
from fumehood.api.files import AsyncFiles
from fumehood.api.forward import Forward, open_forward
from fumehood.api.hosts import Hosts, changes_so_far, checked_hosts, hosts_from
from fumehood.api.map import amap_commands
from fumehood.api.output import Delivery, OnOutput
from fumehood.api.process import AsyncProcess
from fumehood.api.registry import ProcessRegistry, ProcessVisibilityScope
from fumehood.api.shell import AsyncShell
from fumehood.api.snapshots import AsyncSnapshot, Snapshot, fork_settings, key_of, take
from fumehood.base.descriptors import methods_report_shortage
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import off_loop
from fumehood.base.results import CommandError, ProcessInfo, Result, Stats
from fumehood.base.settings.locations import configured_state_dir
from fumehood.base.settings.resolved import Settings
from fumehood.policies.errors import UsageError
from fumehood.policies.report import EnforcementReport
from fumehood.state import live_changes
from fumehood.state.folder import open_store
from fumehood.state.registry.processes import check_process_id

if TYPE_CHECKING:
    from fumehood.api.changes import AsyncChanges
    from fumehood.api.held import AsyncHeldChanges
    from fumehood.base.settings.config import SandboxConfig
    from fumehood.runtimes.adapter import Runtime


@methods_report_shortage
class AsyncSandboxContext:
    """A container that runs commands and shells under a policy, for asyncio and trio.

    The container starts on first use. `close`, the end of an `async with` block or the program's
    death ends all that runs in it. `SandboxContext` is the blocking form.

    Args:
        config: The policy, the workspace and the other settings. The default is `SandboxConfig()`.
        registry: Where its processes are listed. The default is a new registry.
        scope: In place of `registry`: a registry together with its sub-agents'.
        runtime: A runtime's name or an adapter, in place of the config's.
        on_ask: Decides on hosts under `network.ask` and commands under `commands.ask`, which
            are otherwise refused. It gets the command and an `AskTarget`, and returns True,
            `"once"` or False. For a host it is called in another thread, unless it is async.

    Attributes:
        registry: The registry of its processes.
        scope: That registry, with those that it can see.

    Raises:
        UsageError: An argument has the wrong type, or `scope` belongs to another `registry`.
    """

    _connection: Connection | None = None
    _settings: Settings | None = None  # `fumehood run` gives these in place of a config

    def __init__(
        self,
        config: "SandboxConfig | None" = None,
        *,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        runtime: "str | Runtime | None" = None,
        on_ask: OnAsk | None = None,
    ) -> None:
        given: SandboxConfig | Settings | None = config
        if isinstance(given, Settings):
            self._settings = given
        else:
            given = checked_config(given)
            name = {"runtime": getattr(runtime, "name", runtime)}
            self.config = given.model_copy(update=name) if runtime else given
        self.scope = _scope_of(registry, scope)
        self.registry = self.scope.registry
        self.client = Client.starting(given, runtime, self.registry, on_ask)

    @classmethod
    async def create(
        cls,
        name: str,
        config: "SandboxConfig | None" = None,
        *,
        idle_timeout: float | None = 3600,
        runtime: "str | Runtime | None" = None,
    ) -> Self:
        """Start a detached sandbox, which outlives this program, and connect to it.

        Args:
            name: What `connect` and the command line will call it: up to 63 letters, digits,
                `_`, `.` and `-`.
            config: Its settings. The default is `SandboxConfig()`.
            idle_timeout: It is stopped after this many seconds with nothing running and no call.
                With None, it runs until it is stopped or removed.
            runtime: A runtime's name or an adapter, in place of the config's.

        Returns:
            A context that is connected to it.

        Raises:
            UsageError: The name is invalid or taken, or the config has `fresh_per_command`.
            StartError: The sandbox could not start.
        """
        config = checked_config(config)
        if config.fresh_per_command:
            raise UsageError("a detached sandbox is one container; turn fresh_per_command off")
        # Imported late, so that a client of a detached sandbox does not load asyncio.
        from fumehood.holder.keeper.launch import start_keeper  # noqa: PLC0415

        settings = resolved_settings(config, runtime)
        await start_keeper(name, settings, arguments.seconds(idle_timeout))
        return await cls.connect(name, state_dir=config.state_dir)

    @classmethod
    async def connect(
        cls,
        name: str,
        *,
        state_dir: Folder = None,
        registry: ProcessRegistry | None = None,
        scope: ProcessVisibilityScope | None = None,
        on_ask: OnAsk | None = None,
    ) -> Self:
        """Use a detached sandbox. `close` then only disconnects, and `remove` ends it.

        Args:
            name: The name that it was created with, or a running sandbox's id.
            state_dir: Its state folder. The default is the registry's, or the configured one.
            registry: Where this client's processes are listed. By default all clients share one.
            scope: In place of `registry`: a registry together with its sub-agents'.
            on_ask: Decides on hosts under `network.ask` and commands under `commands.ask`, which
                are otherwise refused. It gets the command and an `AskTarget`, and returns True,
                `"once"` or False. For a host it is called in another thread, unless it is async.

        Returns:
            A context that is connected to it.

        Raises:
            SandboxClosedError: No such sandbox is running.
            UsageError: The registry is in another state folder.
        """
        own = _scope_of(registry, scope) if scope or registry else None
        store = open_store(state_dir or (own and own.registry.state_dir) or configured_state_dir())
        self = cls.__new__(cls)
        self._connection = connection = Connection(store, arguments.text("a sandbox's name", name))
        self.scope = own or ProcessVisibilityScope(ProcessRegistry(connection.shared_scope))
        self.registry = self.scope.registry
        self.registry.state_dir = self.registry.state_dir or store.path
        if self.registry.store.path != store.path:
            raise UsageError(f"the registry must be in the sandbox's state folder, {store.path}")
        self.client = Client(self.registry, lambda: connection, on_ask)
        await self.client.holder()  # `on_ask` listens from now on
        return self

    @cached_property
    def config(self) -> "SandboxConfig":
        """Its settings. Those of a detached sandbox are asked of its keeper, which blocks once."""
        # Imported late, because pydantic is slow to load.
        from fumehood.base.settings.config import SandboxConfig, config_of  # noqa: PLC0415

        if self._settings:
            return config_of(self._settings)
        settings = run_blocking(run_blocking(self.client.holder()).settings())
        known = {k: v for k, v in settings.items() if k in SandboxConfig.model_fields}
        # The creator may have used a custom runtime, whose name SandboxConfig would reject.
        name = {"runtime": known["runtime"]}
        known["runtime"] = "auto"
        return SandboxConfig(**known).model_copy(update=name)

    map = staticmethod(amap_commands)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def start(self) -> EnforcementReport:
        """Start the container now, rather than on first use.

        Returns:
            What is enforced, control by control.

        Raises:
            StartError: It could not start, or cannot enforce a control that the policy requires.
            PolicyError: The policy cannot be read, or is not the one that `expect_policy` pins.
            SandboxClosedError: The context is closed.
        """
        described = await (await self.client.holder()).describe()
        return EnforcementReport.from_dict(described["enforcement"])

    async def close(self) -> None:
        """End everything that runs in the sandbox, and remove it. Records and output stay.

        For a detached sandbox, this only disconnects. It may be repeated.
        """
        await self.client.close()

    async def stop(self) -> None:
        """End all that runs in a detached sandbox, and keep its files. This closes the context.

        `StoppedSandbox.get(name).start()` starts it again, in any program.

        Raises:
            UsageError: The sandbox is not detached.
            StateError: Its files cannot be stored, as on a full disk. They are not lost.
        """
        if not (connection := self._connection):
            raise UsageError("only a detached sandbox can be stopped; take a snapshot of this one")
        await off_loop(lambda: ending.stop(self.client.store, connection.record.id))
        await self.close()

    async def remove(self, *, discard: bool = False) -> None:
        """Close the context and, if its sandbox is detached, remove that. This works after `close`.

        A detached sandbox's unapplied work is kept for `keep_for`, with a logged warning.

        Args:
            discard: Whether to give that work up too.

        Raises:
            StateError: The work cannot be stored, as on a full disk. It is not lost.
        """
        if connection := self._connection:
            store, sandbox_id = self.client.store, connection.record.id
            await off_loop(lambda: ending.remove_if_there(store, sandbox_id, discard))
        await self.close()

    @property
    def enforcement(self) -> EnforcementReport:
        """What is enforced, control by control. This blocks; `await start()` gives the same."""
        return run_blocking(self.start())

    @property
    def files(self) -> AsyncFiles:
        """The sandbox's files, read and written as its own user."""
        return AsyncFiles(self.client)

    async def hosts(self) -> Hosts:
        """Find out which hosts the sandbox may reach now.

        Returns:
            The policy's hosts, with the changes made since the start.
        """
        return hosts_from(await (await self.client.holder()).hosts())

    async def allow(self, *hosts: str) -> Hosts:
        """Let the running sandbox reach more hosts, also if it started with no network.

        Nothing restarts. The change is logged, and a restore, a stop and a fork keep it.

        Args:
            *hosts: Entries as in `network.allow`, such as `"example.com"` or `"10.0.0.5:5432"`.

        Returns:
            The hosts now in force.

        Raises:
            PolicyError: The policy is pinned by `expect_policy`.
            UsageError: An entry is not a host, the sandbox has no loopback to carry connections,
                or the config has `fresh_per_command`.
        """
        return await self._change_hosts(hosts, allowed=True)

    async def disallow(self, *hosts: str) -> Hosts:
        """Take hosts from the running sandbox, and cut their open connections.

        They are refused from now on, and not asked about, whatever the policy lists. The change is
        logged, and a restore, a stop and a fork keep it.

        Args:
            *hosts: Entries as in `network.allow`. One with no port stands for every port.

        Returns:
            The hosts now in force.

        Raises:
            PolicyError: The policy is pinned by `expect_policy`.
            UsageError: An entry is not a host, `network.mode` is `"open"`, or the config has
                `fresh_per_command`.
        """
        return await self._change_hosts(hosts, allowed=False)

    async def _change_hosts(self, hosts: Sequence[str], allowed: bool) -> Hosts:
        self._require_one_container("allow" if allowed else "disallow", "its hosts")
        entries, holder = checked_hosts(hosts), await self.client.holder()
        if allowed and holder.is_remote:  # its holder may not know this program's ceiling
            await live_changes.check_hosts(self.client.store, holder.sandbox_id, entries)
        return hosts_from(await holder.change_hosts(hosts=entries, allowed=allowed))

    async def forward(self, port: int, host_port: int = 0, *, all_users: bool = False) -> Forward:
        """Offer a server in the sandbox on the host's loopback.

        Args:
            port: The server's port, on the sandbox's loopback.
            host_port: The host's port. With 0, any free one is taken.
            all_users: Whether to answer any local user, and not only the sandbox's owner and root.

        Returns:
            The open forward, with its `port` and `url`.

        Raises:
            PolicyError: The policy is pinned by `expect_policy`.
            UsageError: A port is out of range or in use, or 64 are forwarded already.
        """
        return await open_forward(self.client, port, host_port, all_users)

    async def forwards(self) -> list[Forward]:
        """List the forwarded ports, whichever program opened them.

        Returns:
            The open forwards, oldest first.
        """
        holder = await self.client.holder()
        return [Forward(holder, opened) for opened in await holder.list_forwards()]

    async def changes(
        self, *, since: AsyncSnapshot | Snapshot | str | None = None, path: Folder = None
    ) -> "AsyncChanges":
        """Find what commands have added, modified and deleted.

        With no argument, these are the workspace's changes that are not applied yet. With either,
        they are only for reading: their `apply` refuses.

        Args:
            since: A snapshot to compare with, or its name or id. With only `path`, the comparison
                is with the sandbox's start.
            path: The folder of the sandbox to compare. The default is the workspace.

        Returns:
            The changes as of now, to list, diff and apply.

        Raises:
            UsageError: There is no such folder or snapshot, the folder is the host's own (and no
                workspace with `track_changes`), or the config has `fresh_per_command`.
            FileError: A changed file cannot be read.
        """
        key = None if since is None else key_of(since)
        if (folder := None if path is None else arguments.text("path", path)) == "":
            raise UsageError("path is empty; name a folder of the sandbox, or leave it out")
        if (self._settings or self.config).fresh_per_command:
            raise UsageError(
                "with fresh_per_command each command's container, and its record of changes, ends "
                "with the command. Turn that off to use changes()."
            )
        # Imported late, because only this call and `held` need the git readers.
        from fumehood.api.review import collect  # noqa: PLC0415

        def settings() -> Settings:
            return self.client.source().settings or resolved_settings(self.config, None)

        return await collect(self.client, settings, key, folder)

    async def snapshot(
        self, name: str | None = None, workspace: bool = True, *, replace: bool = False
    ) -> AsyncSnapshot:
        """Save the sandbox's files as they are now. What runs is paused meanwhile, and goes on.

        Args:
            name: Up to 63 letters, digits, `_`, `.` and `-`. A snapshot with a name is kept until
                it is removed, and one without expires under `keep_for` and `keep_size`.
            workspace: Whether to include the workspace. A read-write one is the host's, and must
                be left out.
            replace: Whether to take the name from a snapshot that has it, which then has none.

        Returns:
            The snapshot, to restore or to start other sandboxes from.

        Raises:
            UsageError: The name is invalid or taken, the workspace is read-write, or the config
                has `fresh_per_command`.
            StateError: The files cannot be stored, as on a full disk.
        """
        self._require_one_container("snapshot")
        return await take(self.client, name, workspace, replace)

    async def restore(self, snapshot: Snapshot | AsyncSnapshot | str) -> AsyncSnapshot:
        """Put a snapshot's files back, in place of the present ones.

        Commands and shells that run end with the reason `restored`. The context, its records and
        its forwarded ports stay. If the restore fails, nothing has changed.

        Args:
            snapshot: A snapshot, or its name or id. It may be another sandbox's.

        Returns:
            That snapshot.

        Raises:
            UsageError: There is no such snapshot, or it has another image than this sandbox, or
                the config has `fresh_per_command`.
            StartError: No container could start from it.
        """
        self._require_one_container("restore")
        key, holder = key_of(snapshot), await self.client.holder()
        return AsyncSnapshot(self.client.store, await holder.restore(snapshot=key))

    async def fork(
        self, name: str | None = None, workspace: bool = True, *, idle_timeout: float | None = 3600
    ) -> "AsyncSandboxContext":
        """Start another sandbox, with this one's settings, and its files and hosts as they are now.

        No process is copied, and neither sandbox sees what the other writes later.

        Args:
            name: With a name the fork is detached, as from `create`. Without one it belongs to
                this program, and ends when it is closed.
            workspace: Whether the fork gets the workspace. A read-write one is the host's, and
                must be left out.
            idle_timeout: For a detached fork, as in `create`.

        Returns:
            A new context, which has started.

        Raises:
            UsageError: The name is invalid or taken, the workspace is read-write, or the config
                has `fresh_per_command`.
            StartError: The fork could not start.
        """
        self._require_one_container("fork")
        idle_seconds = arguments.seconds(idle_timeout)
        taken = await take(self.client, None, workspace, for_fork=True)
        own = self.client.source().settings or resolved_settings(self.config, None)
        own = own._replace(host_changes=await changes_so_far(await self.client.holder()))
        return await start_fork(own, taken, name, workspace, idle_seconds, self.client.on_ask)

    def _require_one_container(self, call: str, needed: str = "its files") -> None:
        if not self._connection and (self._settings or self.config).fresh_per_command:
            raise UsageError(
                f"with fresh_per_command each command's container, and {needed}, end with the "
                f"command. Turn that off to use {call}()."
            )

    async def held(self) -> "AsyncHeldChanges":
        """Find the files that the host would run unasked, and that commands wrote.

        They belong to the workspace, so earlier sandboxes' are among them, and this works after
        the sandbox has closed.

        Returns:
            The versions that wait for approval, to list, diff, apply or discard.

        Raises:
            UsageError: The sandbox has neither a workspace nor a writable folder.
        """
        # Imported late, because only this call and `changes` need the git readers.
        from fumehood.api.held import collect_held  # noqa: PLC0415

        return await collect_held(resolved_settings(self.config, None), self.client.store)

    async def stats(self) -> Stats:
        """Measure the whole sandbox, from outside it.

        Returns:
            The CPU time so far, and the memory and the count of processes now.

        Raises:
            SandboxClosedError: The sandbox was closed or lost.
        """
        return Stats(*await (await self.client.holder()).totals())

    async def run_command(
        self,
        command: CommandLine,
        *,
        timeout: float | None = None,
        cwd: Folder = None,
        env: Environment = None,
        stdin: Input = None,
        check: bool = False,
        on_output: OnOutput | None = None,
        process_id: str | None = None,
        user: AnyUser = None,
    ) -> Result:
        """Run a command and wait for its end, much as `subprocess.run` does.

        A command that fails, times out or is denied gives a result, not an exception.
        Interrupting the call kills the command.

        Args:
            command: A script for bash (or sh), or a list of a program and its arguments.
            timeout: The seconds after which it is killed, or `math.inf`. The default is the
                policy's `limits.timeout`, and the most is its `limits.max_timeout`.
            cwd: The folder to run in. A relative one starts at the workspace.
            env: Variables to add to the sandbox's own.
            stdin: Its input, as text, bytes or an open file. By default it has none.
            check: Whether to raise CommandError unless it exits with 0.
            on_output: Called with each Chunk of output as it comes.
            process_id: A name for the process, unique in the registry.
            user: Whom to run as: a name, an id or `"USER:GROUP"`. The policy must allow it.

        Returns:
            Why it ended, its exit code, its output, and what the policy refused meanwhile.

        Raises:
            CommandError: `check` is set, and it did not succeed.
            PolicyError: `timeout` is above `limits.max_timeout`, or `user` is not allowed.
            UnknownUserError: The sandbox has no such user.
            UsageError: An argument is wrong or too large, or the process_id is taken.
            StartError: The sandbox had to start, and could not.
            SandboxClosedError: The sandbox was closed or lost before the command began.
        """
        if stdin == PIPE:
            raise UsageError("run_command cannot take stdin=PIPE; pass the input, or use spawn")
        request = self.client.request(
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            process_id=process_id,
            user=user,
        )
        delivery = None if on_output is None else Delivery(on_output)
        result = await self.client.run(request, stdin, delivery)
        if check and not result.ok:
            raise CommandError(result)
        return result

    async def spawn(
        self,
        command: CommandLine,
        *,
        timeout: float | None = None,
        cwd: Folder = None,
        env: Environment = None,
        stdin: Input = None,
        on_output: OnOutput | None = None,
        process_id: str | None = None,
        terminal: Sequence[int] | None = None,
        user: AnyUser = None,
    ) -> AsyncProcess:
        """Start a command in the background, much as `subprocess.Popen` does.

        If the call is interrupted, nothing is left running.

        Args:
            command: A script for bash (or sh), or a list of a program and its arguments.
            timeout: The seconds after which it is killed, up to the policy's
                `limits.max_timeout`. By default it runs until it is killed or the sandbox closes.
            cwd: The folder to run in. A relative one starts at the workspace.
            env: Variables to add to the sandbox's own.
            stdin: Its input, as text, bytes or an open file; or PIPE, to `write` it later.
            on_output: Called with each Chunk of output, from the process's `wait`.
            process_id: A name for the process, unique in the registry.
            terminal: The `(rows, columns)` of a terminal to run it on.
            user: Whom to run as: a name, an id or `"USER:GROUP"`. The policy must allow it.

        Returns:
            A handle to wait for, read, measure and kill it.

        Raises:
            PolicyError: `timeout` is above `limits.max_timeout`, or `user` is not allowed.
            UnknownUserError: The sandbox has no such user.
            UsageError: An argument is wrong or too large, or the process_id is taken.
            StartError: The sandbox had to start, and could not.
            SandboxClosedError: The sandbox was closed or lost.
        """
        request = self.client.request(
            command,
            timeout=timeout,
            cwd=cwd,
            env=env,
            stdin=stdin,
            process_id=process_id,
            user=user,
        )
        if terminal is not None:
            request["terminal"] = arguments.terminal_size(terminal)
        delivery = None if on_output is None else Delivery(on_output)
        return await self.client.spawn(request, stdin, delivery)

    async def open_shell(
        self,
        shell: str | None = None,
        *,
        cwd: Folder = None,
        env: Environment = None,
        size: Sequence[int] = (24, 120),
        process_id: str | None = None,
        user: AnyUser = None,
    ) -> AsyncShell:
        """Open a persistent shell on a terminal.

        Args:
            shell: The program: a bash or an sh. The default is bash, or sh where there is none.
            cwd: The folder to start in. A relative one starts at the workspace.
            env: Variables to add to the sandbox's own.
            size: The terminal's `(rows, columns)`.
            process_id: A name for the shell, unique in the registry.
            user: Whom to run as: a name, an id or `"USER:GROUP"`. The policy must allow it.

        Returns:
            The shell, ready for its first command.

        Raises:
            PolicyError: `user` is not allowed.
            UsageError: An argument is wrong, or the shell did not start.
            StartError: The sandbox had to start, and could not.
            SandboxClosedError: The sandbox was closed or lost.
        """
        program = None if shell is None else arguments.text("shell", shell)
        name = None if process_id is None else check_process_id(process_id)
        folder, variables = arguments.folder(cwd), arguments.environment(env)
        sides, as_user, client = arguments.terminal_size(size), arguments.user(user), self.client
        async with client.holder_for_command() as holder:
            pid = await holder.open_shell(
                scope=self.registry.name,
                shell=program,
                size=sides,
                cwd=folder,
                env=variables,
                process_id=name,
                **as_user,
            )
        return AsyncShell(
            AsyncProcess(client.store, pid, name, holder, owner=client), client.on_ask
        )

    async def processes(self, *, all: bool = False) -> list[ProcessInfo]:
        """List the processes of this context's registry, by pid.

        Args:
            all: Whether to include those that have ended.

        Returns:
            Their records. A command counts as running while a child of it still is.
        """
        return await self.registry.alist(all=all)

    async def process(self, key: int | str) -> AsyncProcess:
        """Find a process of this context's registry.

        Args:
            key: The process's pid, or its process_id.

        Returns:
            A handle on it, whether it still runs or not.

        Raises:
            UnknownProcessError: The registry has no such process.
        """
        process = self.registry.get(key).aio
        process.owner = self.client
        return process

    async def shell(self, key: int | str) -> AsyncShell:
        """Find a shell that was opened earlier, perhaps by another program.

        Args:
            key: The shell's pid, or its process_id.

        Returns:
            The shell, as it was left.

        Raises:
            UnknownProcessError: The registry has no such process.
            UsageError: That process is not a shell.
        """
        process = await self.process(key)
        if process.info.kind != "shell":
            raise UsageError(f"process {key} is not a shell; get it with process()")
        return AsyncShell(process, self.client.on_ask)


async def start_fork(
    source: Settings,
    taken: AsyncSnapshot,
    name: str | None,
    workspace: bool,
    idle_timeout: float | None,
    on_ask: OnAsk | None,
) -> AsyncSandboxContext:
    """Start a fork from the snapshot that was taken for it. If that fails, the snapshot goes."""
    settings = fork_settings(source, taken, workspace)
    forked = context_with(settings, on_ask)
    try:
        if name is None:
            await forked.start()
            return forked
        # Imported late, so that a client of a detached sandbox does not load asyncio.
        from fumehood.holder.keeper.launch import start_keeper  # noqa: PLC0415

        await start_keeper(name, settings, idle_timeout)
    except BaseException:
        await forked.close()
        await taken.remove()
        raise
    return await AsyncSandboxContext.connect(name, state_dir=settings.state_dir, on_ask=on_ask)


def context_with(
    settings: "SandboxConfig | Settings", on_ask: OnAsk | None = None
) -> AsyncSandboxContext:
    """A context from settings that are checked already."""
    return AsyncSandboxContext(cast("SandboxConfig", settings), on_ask=on_ask)


def _scope_of(
    registry: ProcessRegistry | None, scope: ProcessVisibilityScope | None
) -> ProcessVisibilityScope:
    arguments.optional("registry", registry, ProcessRegistry)
    arguments.optional("scope", scope, ProcessVisibilityScope)
    if scope and registry and scope.registry.name != registry.name:
        raise UsageError("the scope belongs to another registry; pass only one of the two")
    return scope or ProcessVisibilityScope(registry)
