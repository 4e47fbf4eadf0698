"""Rewords advice that speaks of a policy's key, where a flag gave that key its value."""

import contextlib
import re
from collections.abc import Iterator, Sequence

import click

from fumehood.cli import docker_forms
from fumehood.policies.errors import EnforcementError, FumehoodError, UsageError
from fumehood.policies.paths import within


def reworded(
    error: FumehoodError, volumes: Sequence[str], memory: str | None, policy: str | None
) -> str:
    text = str(error)
    if found := re.match(r"filesystem\.(?:aliases|read|write): ('.*?') ", text):
        for given, volume in _parsed(volumes):
            if found[1] in (repr(volume.source), repr(volume.target)):
                return f"-v {given}: {found[1]} {text[found.end() :]}"
    causes, _, advice = text.rpartition("\n")
    if isinstance(error, EnforcementError) and memory and advice.endswith('["limits.memory"]'):
        also = ", and any such limit of the policy" if policy else ""
        causes = causes.replace("what the policy requires", "--memory")
        return f"{causes}\nTo run with no such limit, leave out --memory{also}."
    return text


def read_only_volume_at(path: str) -> str | None:
    """The `-v ...:ro` of this command line that holds a path of the sandbox."""
    context = click.get_current_context(silent=True)
    around = [
        (len(top), given, volume.writable)
        for given, volume in _parsed(context.params.get("volume", ()) if context else ())
        for top in (volume.target, volume.source)
        if within(path, top)
    ]
    _, given, is_writable = max(around, default=(0, "", True))
    return None if is_writable else given


def _parsed(volumes: Sequence[str]) -> Iterator[tuple[str, docker_forms.Volume]]:
    for given in volumes:
        with contextlib.suppress(UsageError):  # its folder has gone since the start
            yield given, docker_forms.volume(given)
