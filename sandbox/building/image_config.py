"""The instructions that change only an image's config, or a stage's variables. No I/O."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood.building.dockerfile import Instruction, instructions_in
from fumehood.policies.disk import Stack
from fumehood.runtimes.images.image import variables

MAX_CONFIG_CHARACTERS = 4 << 20
MAX_PORTS = 4096  # in one range

_USUAL_SHELL = ["/bin/sh", "-c"]
_PORTS = re.compile(r"(?:[^/]*:)?([0-9]{1,5})(?:-([0-9]{1,5}))?(?:/(tcp|udp|sctp))?", re.I)
_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_SPAN = re.compile(r"([0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(ns|us|\u00b5s|ms|s|m|h)")

Expand = Callable[[str], str]


@dataclass
class Draft:
    """An image as far as it is built."""

    settings: dict[str, Any]  # the part of its config that has Env, Cmd and so on
    layers: Stack = ()
    arguments: dict[str, str] = field(default_factory=dict)  # seen by its steps, and not kept
    history: list[dict[str, Any]] = field(default_factory=list)
    author: str | None = None
    has_own_command: bool = False

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | variables(self.settings.get("Env"))

    @property
    def working_dir(self) -> str:
        return str(self.settings.get("WorkingDir") or "/")

    def through_shell(self, script: str) -> list[str]:
        return [*(self.settings.get("Shell") or _USUAL_SHELL), script]


def declare(
    step: Instruction, arguments: dict[str, str], seen: Mapping[str, str], given: Mapping[str, str]
) -> None:
    """Carry out an ARG. `seen` are the variables that its defaults can use."""
    for word in step.words:
        name, has_default, default = word.partition("=")
        if name in given:
            arguments[name] = given[name]
        elif has_default:
            arguments[name] = step.expanded(default, {**arguments, **seen})


def apply(step: Instruction, draft: Draft, seen: Mapping[str, str]) -> None:
    """Carry out any instruction but FROM, ARG, WORKDIR, RUN, COPY and ADD."""
    settings, keyword = draft.settings, step.keyword

    def expand(word: str) -> str:
        return step.expanded(word, seen)

    def merge(key: str, added: Mapping[str, object]) -> None:
        settings[key] = {**(settings.get(key) or {}), **added}

    if keyword == "ENV":
        merged = variables(settings.get("Env")) | _pairs(step, expand)
        settings["Env"] = [f"{name}={value}" for name, value in merged.items()]
    elif keyword == "LABEL":
        merge("Labels", _pairs(step, expand))
    elif keyword == "EXPOSE":
        words = " ".join(map(expand, step.words)).split()
        merge("ExposedPorts", {port: {} for word in words for port in _ports(step, word)})
    elif keyword == "VOLUME":
        merge("Volumes", {expand(word): {} for word in step.words})
    elif keyword in ("CMD", "ENTRYPOINT"):
        command = list(step.words) if step.is_list else draft.through_shell(step.words[0])
        draft.has_own_command |= keyword == "CMD"
        if not draft.has_own_command:  # the base image's was meant for its own entry point
            settings.pop("Cmd", None)
        settings[keyword.capitalize()] = command
    elif keyword == "SHELL":
        settings["Shell"] = list(step.words)
    elif keyword == "HEALTHCHECK":
        settings["Healthcheck"] = _healthcheck(step)
    elif keyword == "ONBUILD":
        settings["OnBuild"] = [*(settings.get("OnBuild") or ()), _trigger(step)]
    elif keyword == "MAINTAINER":
        draft.author = step.words[0]
    else:
        settings["User" if keyword == "USER" else "StopSignal"] = expand(step.words[0])
    if len(repr(settings)) > MAX_CONFIG_CHARACTERS:
        raise step.fault(f"the image's config has over {MAX_CONFIG_CHARACTERS} characters")


def nanoseconds(text: str) -> int:
    """A duration as Docker writes it, such as 1m30s. Raises ValueError."""
    if text != "0" and (not text or _SPAN.sub("", text)):
        raise ValueError("write a duration with its unit, such as 30s or 1m30s")
    return round(sum(float(number) * _NANOSECONDS[unit] for number, unit in _SPAN.findall(text)))


def port_range(text: str) -> tuple[range, str]:
    """The ports and the protocol of such as 80 or 8000-8010/udp. Raises ValueError."""
    if found := _PORTS.fullmatch(text):
        ports = range(int(found[1]), int(found[2] or found[1]) + 1)
        if 0 < len(ports) <= MAX_PORTS and ports[-1] < 1 << 16:
            return ports, (found[3] or "tcp").lower()
    raise ValueError(f"{text!r:.40} is not a port, or a range of up to {MAX_PORTS}, as in 80/tcp")


def _pairs(step: Instruction, expand: Expand) -> dict[str, str]:
    words = list(map(expand, step.words))
    if len(words) % 2 or not all(words[::2]):
        raise step.fault("write NAME=VALUE")
    return dict(zip(words[::2], words[1::2], strict=True))


def _ports(step: Instruction, word: str) -> list[str]:
    try:
        ports, protocol = port_range(word)
    except ValueError as error:
        raise step.fault(str(error)) from None
    return [f"{port}/{protocol}" for port in ports]


def _healthcheck(step: Instruction) -> dict[str, Any]:
    kind, *command = step.words
    if kind.upper() == "NONE" and not any(command):
        return {"Test": ["NONE"]}
    if kind.upper() != "CMD" or not any(command):
        raise step.fault("write HEALTHCHECK CMD COMMAND, or HEALTHCHECK NONE")
    check: dict[str, Any] = {"Test": ["CMD" if step.is_list else "CMD-SHELL", *command]}
    for name, value in step.flags:
        try:
            key = name.title().replace("-", "")
            check[key] = int(value) if name == "retries" else nanoseconds(value)
        except ValueError as error:
            raise step.fault(f"--{name}: {error}") from None
    return check


def _trigger(step: Instruction) -> str:
    text = step.text.lstrip()[len(step.keyword) :].lstrip()
    for inner in instructions_in(text, step.file):
        if inner.keyword in ("FROM", "ONBUILD", "MAINTAINER"):
            raise step.fault(f"{inner.keyword} cannot be a trigger; take it out")
    return text
