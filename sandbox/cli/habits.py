"""What to tell someone who types one of Docker's commands or flags that fumehood does not have."""

import re
import shlex

from fumehood.base.settings.locations import configured_state_dir

_DETACHED = "`fumehood create --name NAME`, and then `fumehood exec -d NAME CMD`"
_IN_A_POLICY = "Set {} in a policy file, and give that as --policy"
_NETWORK = "There is no network until you allow hosts, with --allow-host HOST or --policy"
_RIGHTS = "The policy sets the rights: --policy container gives Docker's usual ones"
_FILTER = "Add --json, and pick from that with a tool such as jq"
_TIMES = "Output is stored without times. `fumehood log --pid PID` says when it started and ended"

_COMMANDS = {
    **{name: f"Use `fumehood image {name}`" for name in ("build", "pull", "push", "save")},
    **dict.fromkeys(("load", "import"), "Use `fumehood image import`"),
    **dict.fromkeys(("info", "system"), "`fumehood doctor` checks this host, and `gc` prunes"),
    **dict.fromkeys(("login", "logout"), "fumehood uses the credentials of `docker login`"),
    "images": "Use `fumehood image ls`",
    "rmi": "Use `fumehood image rm`",
    "commit": "Use `fumehood snapshot create NAME SNAPSHOT`, and then `fumehood image commit`",
    "attach": "Use `fumehood shell NAME`, or `fumehood logs -f NAME`",
    "container": "Leave that word out, as in `fumehood ls`",
    "port": "`fumehood forward NAME` lists the ports",
    "restart": "Use `fumehood stop NAME`, and then `fumehood start NAME`",
    "events": "Use `fumehood log`",
    "version": "Use `fumehood --version`",
    "volume": "Only Compose has named volumes. -v shows a folder of the host",
    "network": _NETWORK,
}
_STARTING = {
    "--network --net --add-host --dns": _NETWORK,
    "--privileged --cap-add --cap-drop --security-opt --device --gpus": _RIGHTS,
    "--entrypoint": "An image's ENTRYPOINT runs only when you give no command, so just give one",
    "--mount": "Use -v HOST_PATH:PATH[:ro]",
    "-P --publish-all --expose": "Name each port, with -p [HOST_PORT:]PORT",
    "--env-file": "Export the variables, and pass each with -e KEY",
    "--cpus": _IN_A_POLICY.format("limits.cpus"),
    "--pids-limit": _IN_A_POLICY.format("limits.processes"),
    "--read-only": "The root is read-only already, unless the policy sets filesystem.root",
    "--tmpfs": "/tmp and the home are private and writable already",
    "--init": "Every sandbox has an init already, so leave it out",
    "--pull": "An image is pulled if it is missing. `fumehood image pull` brings it up to date",
    "--platform": "Only images for this machine's own platform run",
    "--restart": "Only a Compose service is restarted, by its `restart` key",
}
# By command, the flags and what to do instead.
_FLAGS = {
    "run": {**_STARTING, "-d --detach --name": f"For a sandbox that stays, use {_DETACHED}"},
    "create": {**_STARTING, "-d --detach": "It is always detached, so leave that out"},
    "shell": _STARTING,
    "exec": {
        "--privileged": "A sandbox's rights are set when it is made. Try -u root",
        "--env-file": _STARTING["--env-file"],
        "-v --volume": "A sandbox's folders are set when it is made: give -v to `create`",
        "-p --publish": "Use `fumehood forward NAME [HOST_PORT:]PORT`",
    },
    "start": {"-a --attach -i --interactive": "Start it, and then use `fumehood shell NAME`"},
    "stop": {"-t --time --timeout -s --signal": "To end a command gently first, use `kill PID`"},
    "logs": {"-t --timestamps --since --until": _TIMES},
    "ps": {"-f --filter --format": _FILTER},
    "ls": {"-f --filter --format": _FILTER},
}

_TAGGED = re.compile(r"[a-z0-9][\w./:-]*(:\w[\w.-]*|@sha256:\w+)|[\w-]+(\.[\w-]+)+/[\w./-]+")
_WELL_KNOWN = (
    *("alpine", "archlinux", "busybox", "centos", "debian", "fedora", "golang", "hello-world"),
    *("httpd", "mongo", "nginx", "postgres", "redis", "rockylinux", "rust", "ubuntu"),
)


def on_command(name: str) -> str | None:
    return _COMMANDS.get(name)


def on_flag(command: str, flag: str) -> str | None:
    known = _FLAGS.get(command, {})
    return next((advice for flags, advice in known.items() if flag in flags.split()), None)


def on_compose(words: list[str]) -> str | None:
    """Advice on the words of a `compose` that could not be parsed."""
    if "exec" in words or "run" in words:
        return "each service is a detached sandbox, so use `fumehood exec PROJECT-SERVICE CMD`"
    if "logs" in words and ("--follow" in words or words[-1] == "-f"):
        return "to follow a service's output, use `fumehood logs -f PROJECT-SERVICE`"
    return None


def on_missing_program(argv: list[str]) -> str | None:
    """Advice if the first word of a command that was not found names an image."""
    if not _is_image(argv[0]):
        return None
    line = shlex.join(["--image", argv[0], *["--"] * bool(argv[1:]), *argv[1:]])
    return f"the first word names a program. If you meant the image, write: {line:.300}"


def _is_image(word: str) -> bool:
    if word in _WELL_KNOWN or _TAGGED.fullmatch(word):
        return True
    # Imported late, because a mistyped flag does not need the store.
    from fumehood.runtimes.images.store import ImageStore  # noqa: PLC0415

    stored = (entry.name for entry in ImageStore(configured_state_dir()).entries())
    return any(f"/{name}".endswith(f"/{word}:latest") for name in stored)
