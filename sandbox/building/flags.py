"""Which instructions and flags a build takes, and the options of `RUN --mount`."""

import csv
from collections.abc import Callable, Iterator
from typing import NamedTuple

from fumehood.building.dockerfile import Instruction
from fumehood.policies.document import suggest

_COPYING = ("chown", "chmod", "link", "exclude")
_FLAGS: dict[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "RUN": ("mount", "network"),
    "COPY": ("from", *_COPYING),
    "ADD": ("checksum", *_COPYING),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    **dict.fromkeys(("ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "LABEL", "MAINTAINER"), ()),
    **dict.fromkeys(("ONBUILD", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"), ()),
}
_REPEATABLE = ("mount", "exclude")
_MOUNT_OPTIONS = {
    "bind": ("target", "source", "from", "readonly"),
    "cache": ("target", "id", "readonly", "sharing", "mode", "uid", "gid", "source", "from"),
    "tmpfs": ("target", "size"),
    "secret": ("target", "id", "env", "required", "mode", "uid", "gid", "source"),
}
_ALIASES = {"dst": "target", "destination": "target", "src": "source", "ro": "readonly"}


class RunMount(NamedTuple):
    kind: str
    options: dict[str, str]

    def is_on(self, option: str, default: bool = False) -> bool:
        return self.options.get(option, str(default)).lower() not in ("false", "0")


def check(instruction: Instruction) -> None:
    """Raise BuildError for an instruction that no build could carry out."""
    keyword, words = instruction.keyword, instruction.words
    if keyword not in _FLAGS:
        advice = suggest(keyword, [name.lower() for name in _FLAGS])
        raise instruction.fault(f"there is no such instruction. {advice}")
    names = [name for name, _ in instruction.flags if keyword != "ONBUILD"]
    for name in names:
        if name not in _FLAGS[keyword]:
            taken = ", ".join(f"--{each}" for each in _FLAGS[keyword]) or "no flag"
            raise instruction.fault(f"--{name:.40} is not supported; {keyword} takes {taken}")
        if names.count(name) > 1 and name not in _REPEATABLE:
            raise instruction.fault(f"--{name} is given twice; keep one")
    if not any(words) and not (instruction.is_list and keyword in ("CMD", "ENTRYPOINT")):
        raise instruction.fault("it needs an argument")
    if keyword in ("COPY", "ADD") and len(words) < 2:
        raise instruction.fault("it needs a source and a destination")
    if keyword == "SHELL" and not instruction.is_list:
        raise instruction.fault('write it as a list, such as ["/bin/bash", "-c"]')
    if instruction.flag("network") not in (None, "default", "none"):
        raise instruction.fault(
            "--network can only be default or none: the policy decides the rest"
        )
    list(mounts_of(instruction))


def mounts_of(instruction: Instruction, expand: Callable[[str], str] = str) -> Iterator[RunMount]:
    for name, text in instruction.flags if instruction.keyword == "RUN" else ():
        if name != "mount":
            continue
        options = {}
        for field in next(csv.reader([text]), ()):
            key, has_value, value = field.partition("=")
            key = _ALIASES.get(key.lower(), key.lower())
            options[key] = expand(value) if has_value else "true"
            if key in ("rw", "readwrite"):
                options["readonly"] = str(options.pop(key).lower() in ("false", "0"))
        if (kind := options.pop("type", "bind")) not in _MOUNT_OPTIONS:
            kinds = ", ".join(_MOUNT_OPTIONS)
            raise instruction.fault(f"--mount=type={kind:.40} is not supported; use one of {kinds}")
        for key in options.keys() - _MOUNT_OPTIONS[kind]:
            known = ", ".join(_MOUNT_OPTIONS[kind])
            raise instruction.fault(f"a {kind} mount has no option {key!r:.40}; it has {known}")
        if "target" not in options and not (kind == "secret" and options.keys() & {"id", "source"}):
            raise instruction.fault(f"a {kind} mount needs a target; add target=PATH")
        yield RunMount(kind, options)
