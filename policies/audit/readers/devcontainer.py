"""Reads a devcontainer.json, with its Compose files and its features."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from fumehood.policies.audit.model import Fact, Grant, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.parse import parse_jsonc
from fumehood.policies.audit.readers import common, compose, compose_files, docker_run
from fumehood.policies.audit.tree import Node

_INSIDE = (
    "onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand",
    "postAttachCommand",
)  # fmt: skip
KEYS = {
    *_INSIDE, "appPort", "capAdd", "containerEnv", "containerUser", "customizations",
    "dockerComposeFile", "dockerFile", "features", "forwardPorts", "image", "initializeCommand",
    "remoteEnv", "remoteUser", "runArgs", "securityOpt", "workspaceFolder", "workspaceMount",
}  # fmt: skip

# What the features of the Dev Containers project ask for in their own metadata.
_DEBUGGER = ("--cap-add=SYS_PTRACE", "--security-opt=seccomp=unconfined")
_SOCKET = ("--volume=/var/run/docker.sock:/socket", "--security-opt=label=disable")
_FEATURES = {
    "docker-in-docker": ("--privileged",),
    "docker-outside-of-docker": _SOCKET,
    "docker-from-docker": _SOCKET,
    "go": _DEBUGGER,
    "golang": _DEBUGGER,
    "rust": _DEBUGGER,
    **dict.fromkeys((
        "anaconda", "aws-cli", "azure-cli", "common-utils", "conda", "copilot-cli", "desktop-lite",
        "dotnet", "git", "git-lfs", "github-cli", "hugo", "java", "kubectl-helm-minikube", "nix",
        "node", "nvidia-cuda", "oryx", "php", "powershell", "python", "ruby", "sshd", "terraform",
    ), ()),
}  # fmt: skip
# That project's images carry the same in a label, which the tools apply.
_IMAGES = {
    **dict.fromkeys(("cpp", "go", "rust"), _DEBUGGER),
    "universal": ("--privileged", *_DEBUGGER),
}
_IMAGE = re.compile(r"mcr\.microsoft\.com/(?:vscode/)?devcontainers/([\w-]+)(?:[:@].*)?")
_FEATURE = re.compile(r"(?:ghcr\.io/devcontainers/features/)?([\w-]+)(?:[:@].*)?")
_VARIABLE = re.compile(r"(?:\$\{(?:localEnv|env):(?:HOME|USERPROFILE)\})+|\$\{([^}]*)\}|\$")


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    subject = origin.subject("devcontainer", root)
    arguments = [*_arguments(root), *_features(origin, subject, root["features"])]
    workspace = _workspace(origin.name)
    service, declared = Node({}, root.line), None
    others: dict[str, Node] = {}
    if root["dockerComposeFile"].is_set:
        project = _project(origin, subject, root["dockerComposeFile"], workspace)
        declared, others = compose.declared_in(subject, project), project["services"].entries()
        if (name := root["service"].required().text()) not in others:
            subject.add(Grant.UNDECIDED, root["service"].line, f"uses {name}, which is no service")
        service = others.pop(name, service)
    else:
        arguments = [*_only_without_compose(subject, root), *arguments, *_run_args(root)]
    image = service["image"] if declared else root["image"]
    if known := _IMAGE.fullmatch(image.scalar().strip()):
        arguments = [*(Node(text, image.line) for text in _IMAGES.get(known[1], ())), *arguments]
    own = docker_run.service_of(subject, root, arguments)
    if own["image"].is_set:
        subject.add(Grant.UNDECIDED, own["image"].line, "has a word in runArgs that is no option")
    if declared:
        del own.value["network_mode"]
    else:
        own.value["image"] = _filled(root["image"])
    service = compose_files.laid_over(service, own)
    compose.read_service(origin, subject, service, workspace, declared)
    _commands(subject, root)
    _build(subject, root["build"])
    if root["remoteUser"].text().strip() in ("root", "0"):
        subject.add(Grant.ROOT, root["remoteUser"].line)
    subject.forget(Grant.NO_HEALTH_CHECK)  # a person sees when it stops
    subject.facts = [_as_workspace(fact) for fact in subject.facts]
    yield subject
    if declared:
        yield from compose.read_services(origin, others, workspace, declared)


def _filled(node: Node) -> Node:
    """The text, with its variables written as in Compose."""

    def translate(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$$" if match[0] == "$" else "~"
        kind, _, rest = match[1].partition(":")
        name, _, default = rest.partition(":")
        if kind == "localWorkspaceFolder":
            return "."
        if kind in ("localEnv", "env"):
            name = re.sub(r"\W", "_", name)
            return f"${{{name}:-{default}}}" if default else f"${{{name}}}"
        if kind == "containerEnv":
            return "none"  # a value from inside the container is no secret of this file's
        # These name something inside the container, or are a part of one name.
        if kind.startswith(("containerWorkspaceFolder", "localWorkspaceFolder", "devcontainerId")):
            return kind
        return "${" + re.sub(r"\W", "_", match[1]) + "}"

    return replace(node, value=_VARIABLE.sub(translate, node.scalar())) if node.is_set else node


def _option(name: str, value: Node) -> list[Node]:
    return [Node(name, value.line), _filled(value)] if value.is_set else []


def _arguments(settings: Node) -> Iterator[Node]:
    """The `docker run` options for the keys that a devcontainer.json and a feature share."""
    if settings["privileged"].flag():
        yield Node("--privileged", settings["privileged"].line)
    for key, option in (("capAdd", "--cap-add"), ("securityOpt", "--security-opt")):
        for item in settings[key].items():
            yield from _option(option, item)
    for mount in settings["mounts"].items():
        if isinstance(mount.value, dict):
            text = f"type={mount['type'].required().text()},src={mount['source'].text()}"
            yield from _option("--mount", replace(mount, value=text))
        else:
            yield from _option("--mount", mount.required())
    for key in ("containerEnv", "remoteEnv"):
        for name, value in settings[key].entries().items():
            yield from _option("--env", replace(value, value=f"{name}={value.scalar()}"))
    yield from _option("--user", settings["containerUser"])
    if settings["hostRequirements"]["gpu"].value not in (None, False):
        yield Node("--gpus=all", settings["hostRequirements"]["gpu"].line)


def _run_args(root: Node) -> Iterator[Node]:
    return (_filled(argument) for argument in root["runArgs"].items() if argument.is_set)


def _only_without_compose(subject: Subject, root: Node) -> Iterator[Node]:
    if not root["workspaceMount"].is_set:
        subject.add(Grant.WRITES_WORKSPACE, root.line)
    elif root["workspaceMount"].text():
        yield from _option("--mount", root["workspaceMount"])
    for port in root["appPort"].one_or_more():
        number = port.text() if isinstance(port.value, str) else str(port.required().integer())
        is_number = isinstance(port.value, int)  # a number is bound to loopback, and text is not
        text = f"127.0.0.1:{number}:{number}" if is_number else number
        yield from _option("--publish", replace(port, value=text))


def _features(origin: Origin, subject: Subject, features: Node) -> Iterator[Node]:
    for name, node in features.entries().items():
        known = _FEATURE.fullmatch(name.strip().lower())
        path = os.path.join(os.path.dirname(origin.name), name, "devcontainer-feature.json")
        if known and known[1] in _FEATURES:
            yield from (Node(argument, node.line) for argument in _FEATURES[known[1]])
        elif os.path.normpath(path) in origin.followed:
            continue
        elif name.startswith(".") and (local := origin.follow(node, path, parse_jsonc)):
            yield from _arguments(local)
            yield from _features(origin, subject, local["dependsOn"])
        else:
            feature = re.sub("[:@][^/]*$", "", name)
            found = f"has the feature {feature}, whose metadata may ask for any rights"
            subject.add(Grant.UNDECIDED, node.line, found)


def _workspace(file: str) -> str:
    """The folder that a devcontainer.json is for: the one above `.devcontainer`, or its own."""
    above = os.path.abspath(file).split("/")[::-1][1:3]
    steps = above.index(".devcontainer") + 1 if ".devcontainer" in above else 0
    return os.path.normpath(os.path.join(os.path.dirname(file), *[".."] * steps))


def _project(origin: Origin, subject: Subject, names: Node, workspace: str) -> Node:
    """Merge the Compose files. The paths in all of them start from the first one's folder."""
    here, files = os.path.dirname(origin.name), names.required().one_or_more()
    folder = os.path.dirname(os.path.join(here, files[0].text()))
    shown = os.path.relpath(folder or ".", workspace)
    project, parts = compose_files.Project(origin, subject), []
    for file in files:
        if part := origin.follow(file, os.path.join(here, file.text()), compose_files.parse, shown):
            parts.append(project.whole(part, folder))
        else:
            subject.add(Grant.UNDECIDED, file.line, f"uses {file.text()}, which is no file here")
    return compose_files.overlaid(parts)


def _build(subject: Subject, build: Node) -> None:
    options = " ".join(option.scalar() for option in build["options"].items())
    if re.search(r"--network[= ]host|network\.host", options):
        subject.add(Grant.HOST_NAMESPACE, build["options"].line, "network")
    if "security.insecure" in options:
        subject.add(Grant.PRIVILEGED, build["options"].line)
    for name, value in build["args"].entries().items():
        common.variable(subject, value.line, name, _filled(value).scalar())


def _commands(subject: Subject, root: Node) -> None:
    for key in ("initializeCommand", *_INSIDE):
        node = root[key]
        for command in node.entries().values() if isinstance(node.value, dict) else [node]:
            if key == "initializeCommand":
                common.hook(subject, command)
            else:
                common.command(subject, command)


def _as_workspace(fact: Fact) -> Fact:
    kinds = {Grant.WRITES: Grant.WRITES_WORKSPACE, Grant.READS: Grant.READS_WORKSPACE}
    if fact.value == "." and isinstance(fact.kind, Grant) and fact.kind in kinds:
        return Fact(kinds[fact.kind], "", fact.place)
    return fact
