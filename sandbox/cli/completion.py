"""`fumehood completion`, and the names that a shell is offered when Tab is pressed."""

import contextlib
import re
from collections.abc import Callable, Iterable
from functools import partial

import click
from click.shell_completion import CompletionItem, get_completion_class

from fumehood.cli.printing import print_text
from fumehood.policies.errors import FumehoodError
from fumehood.policies.presets import PRESETS
from fumehood.state import snapshots, stopped
from fumehood.state.folder import default_store
from fumehood.state.registry import processes, sandboxes

# A shell puts what it is offered on the command line, so nothing that it could expand is offered.
_PLAIN = re.compile(r"[\w./:@-]+", re.ASCII)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that makes a shell complete commands, flags and names.

    \b
    bash, in ~/.bashrc:             eval "$(fumehood completion bash)"
    zsh, in ~/.zshrc after compinit: eval "$(fumehood completion zsh)"
    fish, in config.fish:           fumehood completion fish | source
    """
    kind = get_completion_class(shell)
    assert kind
    print_text(kind(context.find_root().command, {}, "fumehood", "_FUMEHOOD_COMPLETE").source())


def _running() -> Iterable[str]:
    return (record.name or record.id for record in sandboxes.select(default_store().db))


def _stopped() -> Iterable[str]:
    return (record.key for record in stopped.select(default_store()) if record.status == "stopped")


def _sandboxes() -> Iterable[str]:
    return (*_running(), *(record.key for record in stopped.select(default_store())))


def _snapshots() -> Iterable[str]:
    return (record.name or record.id for record in snapshots.select(default_store()))


def _pids() -> Iterable[str]:
    return (str(info.pid) for info in processes.running(default_store().db))


def _images() -> Iterable[str]:
    # Imported late, so that other names complete sooner.
    from fumehood.runtimes.images.store import ImageStore  # noqa: PLC0415

    names = (entry.name for entry in ImageStore(default_store().path).entries())
    return (re.sub(r"^docker\.io/(library/)?", "", name) for name in names)


def _runtimes() -> Iterable[str]:
    # Imported late, so that other names complete sooner.
    from fumehood.runtimes.select import RUNTIME_NAMES  # noqa: PLC0415

    return RUNTIME_NAMES


Source = Callable[[], Iterable[str]] | str  # a string is a kind of path, which the shell completes

# By the words in a parameter's usage, such as PID|NAME.
_BY_WORD: dict[str, Source] = {
    **dict.fromkeys(("FILE", "PATH", "HOST_PATH", "SOURCE", "DESTINATION", "CMD"), "file"),
    "DIR": "dir",
    "SNAPSHOT": _snapshots,
    "IMAGE": _images,
    "PID": _pids,
}
_BY_NAME: dict[str, list[Source]] = {
    "policy": [lambda: PRESETS, "file"],
    "runtime": [_runtimes],
    "sandbox": [_sandboxes],
    "workdir": [],  # a folder of the sandbox
}
_NEED_IT_RUNNING = ("exec", "shell", "stop", "restore", "allow", "disallow", "forward", "top")


def offer_names(words: str, command: click.Command) -> None:
    """Make each parameter of the command `words` complete what its usage says that it takes."""
    for parameter in command.params:
        if sources := _sources(words, parameter):
            parameter.shell_complete = partial(_complete, sources)  # type: ignore[method-assign]


def _sources(words: str, parameter: click.Parameter) -> list[Source]:
    name = parameter.name or ""
    if name in _BY_NAME:
        return _BY_NAME[name]
    is_argument = isinstance(parameter, click.Argument)
    usage = re.findall(r"\w+", parameter.metavar or name.upper() * is_argument)
    found = [_BY_WORD[word] for word in usage if word in _BY_WORD]
    if is_argument and words == "cp":
        found.insert(0, lambda: (f"{key}:" for key in _running()))
    elif is_argument and "NAME" in usage and not words.startswith("image "):
        is_live = words in _NEED_IT_RUNNING
        found.insert(0, _stopped if words == "start" else _running if is_live else _sandboxes)
    return found


def _complete(sources: list[Source], _: click.Context, begun: str) -> list[CompletionItem]:
    """Names that fit, or else paths: bash cannot offer both at once."""
    names: list[str] = []
    for source in sources:
        with contextlib.suppress(FumehoodError, OSError):  # a message would garble the prompt
            names += source() if callable(source) else ()
    fitting = [name for name in names if name.startswith(begun) and _PLAIN.fullmatch(name)]
    paths = [CompletionItem(begun, type=source) for source in sources if isinstance(source, str)]
    return [CompletionItem(name) for name in dict.fromkeys(fitting)] or paths[:1]
