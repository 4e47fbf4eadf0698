"""One running service: its sandbox, its command, and its health. All of it blocks."""

import contextlib
import itertools
import logging
import signal
import threading
import time
from typing import Any

from fumehood.api.arguments import PIPE, signal_number
from fumehood.api.sync_context import SandboxContext
from fumehood.api.sync_process import Process
from fumehood.base.hub.blocking import run_blocking
from fumehood.base.hub.bridge import on_hub
from fumehood.base.results import Result
from fumehood.base.settings.resolved import Settings
from fumehood.base.timeouts import UNLIMITED
from fumehood.building.running import last_words
from fumehood.compose import image_settings
from fumehood.compose.model import Condition, Service
from fumehood.holder.local import open_sandbox
from fumehood.holder.opener import warn_of_gaps
from fumehood.policies.errors import ComposeError, FumehoodError
from fumehood.runtimes.guest import wire
from fumehood.state.folder import open_store

RUN_PREFIX = "service-run-"  # of the process ids of a service's own command

_TERMINAL = (24, 80)
_FIRST_PAUSE, _LONGEST_RESTART_PAUSE, _LONGEST_CHECK_PAUSE = 0.05, 60.0, 1.0
_STEADY_SECONDS = 10.0  # a run this long resets the pause before a restart
_USUAL_HEALTH = {"Interval": 30 * 10**9, "Timeout": 30 * 10**9, "StartPeriod": 0, "Retries": 3}


class RunningService:
    """Its sandbox, `box`, stays open after its command has ended, so its files can be read."""

    def __init__(self, service: Service, settings: Settings, name: str, details: Any) -> None:
        self.service, self.name = service, name
        self.process: Process | None = None  # the latest run of its command
        self._most_seconds = settings.policy.limits.max_timeout or UNLIMITED
        self._stopping, self._ended = threading.Event(), threading.Event()
        self._starting, self._runs = threading.Lock(), itertools.count(1)
        self.is_up = False  # from then on, no caller hears of a failure
        self._last: Result | None = None  # of the command
        store = open_store(settings.state_dir)
        self._served = run_blocking(on_hub(lambda: open_sandbox(settings, store, name, details)))
        try:
            sandbox = warn_of_gaps(self._served).sandbox
            config = run_blocking(self._served.holder.image_settings())
            self._image = image_settings.checked(config)
            self.box = SandboxContext.connect(sandbox.id, state_dir=store.path)
        except BaseException:
            self._close_sandbox()
            raise
        given = {**(self._image.get("Healthcheck") or {}), **service.healthcheck}
        self._health: dict[str, Any] = _USUAL_HEALTH | {k: v for k, v in given.items() if v}
        self._is_healthy, self._check_pause = False, _FIRST_PAUSE
        self._began = self._next_check = 0.0

    @property
    def is_open(self) -> bool:
        return not self._served.sandbox.removed

    @property
    def has_healthcheck(self) -> bool:
        return len(self._health.get("Test", ())) > 1

    def start(self) -> None:
        """Run its command, and again as `restart` says. With none it is only a sandbox."""
        self._began = time.monotonic()
        if self._spawn():
            threading.Thread(target=self._supervise, name="fumehood-service", daemon=True).start()

    def _spawn(self) -> bool:
        entrypoint, command = self.service.entrypoint, self.service.command
        if entrypoint is None:  # a new entrypoint also takes the image's command away
            entrypoint = self._image.get("Entrypoint")
            command = self._image.get("Cmd") if command is None else command
        with self._starting:
            if self._stopping.is_set() or not (line := [*(entrypoint or ()), *(command or ())]):
                return False
            self.process = self.box.spawn(
                line,
                timeout=self._most_seconds,
                stdin=PIPE if self.service.stdin_open or self.service.tty else None,
                terminal=_TERMINAL if self.service.tty else None,
                process_id=f"{RUN_PREFIX}{next(self._runs)}",
            )
        return True

    def _supervise(self) -> None:
        when, most = self.service.restarts or (None, None)
        restarts, pause = 0, _FIRST_PAUSE
        with contextlib.suppress(FumehoodError):  # the sandbox was closed
            while self.process:
                self._last = last = self.process.wait()
                self.process.kill("SIGKILL")  # as a container ends with its command
                is_wanted = when == "always" or (when and not last.ok)
                if not is_wanted or restarts == most or last.reason == "denied":
                    break
                restarts += 1
                pause = _FIRST_PAUSE if last.duration > _STEADY_SECONDS else pause
                pause = min(2 * pause, _LONGEST_RESTART_PAUSE)
                if self._stopping.wait(pause) or not self._spawn():
                    break
            if self.is_up and self._last and not (self._last.ok or self._stopping.is_set()):
                logging.getLogger("fumehood").warning("%s", self._failure("has failed", self._last))
        self._ended.set()

    def has_reached(self, condition: Condition) -> bool:
        """Raises ComposeError if it never will."""
        has_ended = self._ended.is_set()
        if has_ended and not (self._last and self._last.ok):
            raise self._failure("has failed", self._last)
        if condition == "service_completed_successfully":
            return has_ended or not self.process
        if condition == "service_started" or self._is_healthy:
            return True
        if not self.has_healthcheck:
            raise self._failure("has no healthcheck to wait for; add one", None)
        if has_ended:
            raise self._failure("ended before it was healthy", self._last)
        return self._check_health()

    def is_ready(self, watched_seconds: float) -> bool:
        """One with no check counts once it has run for so long. Raises ComposeError."""
        has_ended = self._ended.is_set()
        if self.has_healthcheck and not has_ended:
            return self.has_reached("service_healthy")
        is_over = has_ended or not self.process
        self.has_reached("service_started")
        return is_over or time.monotonic() - self._began >= watched_seconds

    def _check_health(self) -> bool:
        """It is tried sooner and more often than by Docker, and given as long in all."""
        if (now := time.monotonic()) < self._next_check:
            return False
        health, (kind, *words) = self._health, self._health["Test"]
        shell = self._image.get("Shell") or ["/bin/sh", "-c"]
        timeout = min(health["Timeout"] / 1e9, self._most_seconds)
        line = words if kind == "CMD" else [*shell, " ".join(words)]
        self._is_healthy = (result := self.box.run_command(line, timeout=timeout)).ok
        patience = (health["StartPeriod"] + health["Interval"] * health["Retries"]) / 1e9
        if not self._is_healthy and now - self._began > patience:
            what = f"is not healthy after {patience:g} s"
            if self._last and not self._last.ok:
                raise self._failure(f"{what}: its command keeps failing", self._last)
            raise self._failure(f"{what}: its check fails", result)
        self._check_pause = min(1.5 * self._check_pause, _LONGEST_CHECK_PAUSE)
        self._next_check = time.monotonic() + min(self._check_pause, health["Interval"] / 1e9)
        return self._is_healthy

    def _failure(self, what: str, result: Result | None) -> ComposeError:
        lines = [f"the service {self.service.name} {what}"]
        if result:
            lines[0] += f" ({result.reason}, code {result.exit_code})"
            lines += last_words(result)
        if self.process:
            lines.append(f"`fumehood logs {self.process.pid}` shows all that its command wrote.")
        return ComposeError("\n".join(lines))

    def stop(self) -> None:
        """Signal its command, wait out the grace period, and kill what is left."""
        with self._starting:
            self._stopping.set()
        if not (process := self.process) or self._ended.is_set():
            return
        named = self.service.stop_signal or self._image.get("StopSignal") or signal.SIGTERM

        async def send() -> None:
            if command := self._served.sandbox.commands.get(process.pid):
                command.audit("signalled", signal=signal_number(named))
                command.channel.signal(signal_number(named), wire.Target.FIRST_PROCESS)

        with contextlib.suppress(FumehoodError):
            run_blocking(on_hub(send))
            if not self._ended.wait(self.service.stop_grace_period):
                process.kill("SIGKILL")

    def halt(self) -> None:
        """Stop it, and kill every other command in its sandbox too."""
        self.stop()

        async def kill_all() -> None:
            commands = list(self._served.sandbox.commands.values())
            for command in commands:
                command.stop("cancelled", grace=0)
            for command in commands:
                await command.gone()

        run_blocking(on_hub(kill_all))

    def close(self) -> None:
        try:
            self.stop()
        finally:
            self._close_sandbox()
            self.box.close()

    def _close_sandbox(self) -> None:
        run_blocking(on_hub(self._served.sandbox.close, shield=True))
