"""Works out what a learnt file extends, so that it holds only what differs from that."""

import os
from typing import NamedTuple

from fumehood.policies.document import Document
from fumehood.policies.errors import PolicyError, UsageError
from fumehood.policies.load import resolve
from fumehood.policies.paths import within
from fumehood.policies.presets import PRESETS
from fumehood.policies.resolved import NO_BASE, ResolvedPolicy, plain_copy
from fumehood.runtimes.host.homes import caller_home


class Origin(NamedTuple):
    """What a learnt file starts from.

    Attributes:
        extends: The value of its `extends`.
        folder: The folder that it will lie in, where a relative `extends` starts.
        given: The policy before learning: the extended one, with what a person laid over it.
        extended: The policy that `extends` names.
    """

    extends: str
    folder: str
    given: ResolvedPolicy
    extended: ResolvedPolicy


def origin_of(named: object, given: ResolvedPolicy, output: str) -> Origin:
    """`named` is the config's `policy`, from which `given` was made. `output` is a real path."""
    folder, files = os.path.dirname(output), [source.real_path for source in given.sources]
    if output in files[:-1] or (output in files and not isinstance(named, str | os.PathLike)):
        raise UsageError(f"the policy to start from extends {output}; write to another file")
    if isinstance(named, str) and named in PRESETS:
        extends = named
    elif not isinstance(named, str | os.PathLike):  # a table in the config file
        extends = NO_BASE
    elif output in files:  # its keys carry over, since it cannot extend itself
        extends = Document.read(output, PolicyError).data.get("extends", "baseline")
    else:
        extends = _spelling(files[-1], folder)
    extended = resolve(Document({"extends": extends}, "policy", PolicyError), folder)
    return Origin(extends, folder, plain_copy(given), extended)


def _spelling(path: str, folder: str) -> str:
    """How a file in `folder` best names another, so that the two can move together."""
    shared, home = os.path.commonpath((path, folder)), caller_home()
    if (shared.count("/") >= 2 and not within(home, shared)) or folder == os.path.dirname(path):
        relative = os.path.relpath(path, folder)
        return relative if relative.startswith("../") else f"./{relative}"  # never a preset's name
    return "~" + path.removeprefix(home) if path.startswith(f"{home}/") else path
