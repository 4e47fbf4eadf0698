"""Which paths, capabilities, calls and hosts are risky. Judged by their text alone."""

import ipaddress
import re

from fumehood.policies import credential_paths, protected
from fumehood.policies.hosts import HostRule, is_public
from fumehood.policies.paths import within, within_any

DEFAULT_CAPABILITIES = frozenset({
    "AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD",
    "NET_BIND_SERVICE", "SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT",
})  # fmt: skip
_SAFE_SYSCTL = re.compile(
    r"kernel\.shm_rmid_forced|net\.ipv4\.(ip_local_(port_range|reserved_ports)|ping_group_range"
    r"|ip_unprivileged_port_start|tcp_(syncookies|fin_timeout|keepalive_(time|intvl|probes)"
    r"|[rw]mem|slow_start_after_idle|notsent_lowat))"
)
_SAFE_SELINUX = re.compile(r"level:.*|type:container_(init_|kvm_|engine_)?t")

_ENGINES = "(docker|dockershim|cri-dockerd|containerd|crio|podman|buildkitd?|k3s|balena-engine)"
_ENGINE_SOCKET = re.compile(
    rf"(.*/)?{_ENGINES}(\.raw)?\.sock|.*/docker_engine|/|/var|.*/\.docker/(run|desktop)"
    rf"|(/var)?/run(/user(/\d+)?)?(/{_ENGINES}){{0,2}}"
)
_HOMES = r"(?:/var|[A-Za-z]:|/mnt/[a-z])?/(?:home|Users)"
_HOME = re.compile(rf"~[^/]*(/\.\.)*|/|/root|[A-Za-z]:/?|{_HOMES}(/[^/]+)?")
_IN_HOME = re.compile(rf"(?:~[^/]*|/root|{_HOMES}/[^/]+)/(.+)")
_CREDENTIALS = re.compile(
    r"(^|/)\.(netrc|npmrc|pypirc|git-credentials|pgpass|vault-token)$"
    r"|(^|/)(ssh-(auth|agent)[^/]*|S\.gpg-agent[^/]*|ssh-\w+/agent\.\d+)$"
)
# These lie among credentials, and are none.
_PUBLIC = re.compile(r"\.pub$|/known_hosts$|/\.claude/(agents|commands|hooks|plugins|skills)(/|$)")
# Data that a project keeps beside its devcontainer.json, which the host does not run.
_DEVCONTAINER_DATA = re.compile(r"(^|/)\.devcontainer/[^/]*(\.(sql|cnf|ini|log)|data|history)$")
# Nearly all of a home's dotfiles are settings, which can name a program to run. These are not.
_CACHES = re.compile(
    r"(\.(cache|npm|pnpm-store|ccache|ivy2|ollama|\w*_history)|\.m2/repository|\.nuget/packages"
    r"|\.cargo/(registry|git)|\.(gradle|yarn|bun/install|composer)/caches?)(/.*)?"
)
_RUN_IN_HOME = ("bin", "go/bin", "Library/LaunchAgents")
_RUN_IN_SYSTEM = ("/var/spool/cron", "/run/systemd", "/opt/homebrew/bin", "/Library/LaunchDaemons")
_SYSTEM = re.compile(r"/|/(boot|dev|etc|lib|lib64|proc|sys|usr|bin|sbin|var|var/lib)")
_SYSTEM_INSIDE = re.compile(
    r"/(boot|dev|etc|lib|lib64|proc|sys|usr|bin|sbin|var/lib/(docker|containers|kubelet))(/.*)?"
)

# A range with public addresses at both ends may still contain one of these private networks.
_PRIVATE_ADDRESSES = tuple(
    map(
        ipaddress.ip_address,
        ("10.0.0.0", "100.64.0.0", "127.0.0.0", "169.254.0.0", "172.16.0.0", "192.168.0.0"),
    )
)

# The calls that Docker's default profile refuses, and that lead to most escapes.
_RISKY_CALLS = frozenset({
    "add_key", "bpf", "clone", "clone3", "delete_module", "finit_module", "fsconfig", "fsmount",
    "fsopen", "fspick", "init_module", "io_uring_enter", "io_uring_register", "io_uring_setup",
    "ioperm", "iopl", "kexec_file_load", "kexec_load", "keyctl", "mount", "mount_setattr",
    "move_mount", "open_by_handle_at", "open_tree", "perf_event_open", "pivot_root", "reboot",
    "request_key", "setns", "swapon", "unshare", "userfaultfd",
})  # fmt: skip
_CLONE_NEWUSER = 0x10000000


def is_unsafe_sysctl(name: str) -> bool:
    return not _SAFE_SYSCTL.fullmatch(name)


def is_unsafe_selinux(option: str) -> bool:
    return not _SAFE_SELINUX.fullmatch(option)


def is_isolation(control: str) -> bool:
    lesser = ("limits.", "user", "filesystem.setuid", "process_tracking")
    return not control.startswith(lesser)


def holds_engine_socket(path: str) -> bool:
    return bool(_ENGINE_SOCKET.fullmatch(path))


def holds_home(path: str) -> bool:
    return bool(_HOME.fullmatch(path))


def holds_credentials(path: str) -> bool:
    """Whether the path is a well-known credential, or lies in one."""
    if any(f"/{name}/" in f"/{path}/" for name in credential_paths.IN_HOME):
        return True
    return bool(_CREDENTIALS.search(path)) or within_any(path, credential_paths.IN_SYSTEM)


def may_hold_credentials(path: str) -> bool:
    """Also a folder above a credential, and a key outside the project. A home has its own rule."""
    if holds_engine_socket(path) or _PUBLIC.search(path):
        return False
    if not path.startswith(("/", "~", "..")) and ":" not in path:
        # An agent's folder in a project holds the project's settings, and no login.
        return holds_credentials(re.sub(r"(^|/)\.(claude|codex)(?=/|$)", "", path))
    inside = _IN_HOME.fullmatch(path)
    is_above = inside and any(within(name, inside[1]) for name in credential_paths.IN_HOME)
    is_key = credential_paths.KEY_FILE.fullmatch(path.rpartition("/")[2][-255:])
    return bool(is_above or is_key) or holds_credentials(path)


def is_run_by_host(path: str) -> bool:
    """Whether the host runs or trusts what the path holds, outside its system folders."""
    if _DEVCONTAINER_DATA.search(path):
        return False
    if protected.is_protected(path) or path.rpartition("/")[2] in protected.PARTS:
        return True
    inside = _IN_HOME.fullmatch(path)
    if inside and inside[1].startswith(".") and not inside[1].startswith(".."):
        return not _CACHES.fullmatch(inside[1])
    name, places = (inside[1], _RUN_IN_HOME) if inside else (path, _RUN_IN_SYSTEM)
    overlaps = any(within(name, place) or within(place, name) for place in places)
    return overlaps and not holds_engine_socket(path)


def is_risky_call(rule: str) -> bool:
    """`rule` is a call's name, followed by the conditions under which a profile allows it."""
    name = rule.partition(" ")[0]
    if name not in _RISKY_CALLS or " with CAP_" in rule:
        return False
    masks = re.findall(r"SCMP_CMP_MASKED_EQ (\d{1,20})(?: (\d{1,20}))?", rule)
    keeps_users = any(int(mask) & ~int(equal or 0) & _CLONE_NEWUSER for mask, equal in masks)
    return not (name in ("clone", "unshare") and keeps_users)


def is_system_folder(path: str) -> bool:
    return bool(_SYSTEM.fullmatch(path))


def is_inside_system_folder(path: str) -> bool:
    return bool(_SYSTEM_INSIDE.fullmatch(path)) and not is_system_folder(path)


def is_many_hosts(text: str) -> bool:
    """Whether the allowlist entry at the end of `text` matches more than one host."""
    hosts = HostRule.parse(text.split()[-1]).hosts
    return hosts.startswith("*") if isinstance(hosts, str) else hosts.num_addresses > 1


def is_private_address(entry: str) -> bool:
    hosts = HostRule.parse(entry).hosts
    if isinstance(hosts, str):
        return False
    has_public_ends = is_public(hosts[0]) and is_public(hosts[-1])
    return not has_public_ends or any(address in hosts for address in _PRIVATE_ADDRESSES)


def is_low_port(address: str) -> bool:
    """`address` is HOST:PORT or HOST:FIRST-LAST. Port 0 is one that the engine picks."""
    first = address.rpartition(":")[2].partition("-")[0]
    return 0 < int(first) < 1024


def is_every_interface(address: str) -> bool:
    return not address.rpartition(":")[0].strip("[]0.:")
