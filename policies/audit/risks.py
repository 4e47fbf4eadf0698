"""Which paths, capabilities, names and values are risky. Judged by their text alone."""

import ipaddress
import re
from fnmatch import fnmatchcase

from fumehood.policies.hosts import HostRule, is_public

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
_HOME = re.compile(r"~[^/]*(/\.\.)*|/|/root|(/var)?/(home|Users)(/[^/]+)?")
_CREDENTIALS = re.compile(
    r"(^|/)(\.(ssh|aws|azure|gnupg|kube|docker|netrc|npmrc|pypirc|git-credentials)"
    r"|\.config/(gcloud|gh))(/|$)|^(~|/root|/home/[^/]+)/\.config$|^/etc/(g?shadow|kubernetes|ssh)\b"
)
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

_SECRET_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIALS?|APIKEY|(^|_)(PASS|PAT)|_PWD"
    r"|(API|ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION|MASTER|AUTH|LICENSE)_KEY(_BASE)?)$"
)
_SECRET_VALUE = re.compile(
    r"://[^\s/:@]{0,200}:[^\s/@$][^\s/@]{0,200}@|-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
    r"|\b(AKIA[0-9A-Z]{16}|(gh[opsu]_|github_pat_|glpat-|xox[abp]-|sk-|sk_live_)[\w-]{20})"
)
_NO_SECRET = re.compile(r"|true|false|yes|no|[01]|\$\{?\w+(:?\?[^}]*|:?-)?\}?|\$\(\w+\)", re.I)
_KEY_FILE = re.compile(r"/(run|etc|var|secrets?|mnt|home|app|opt)/[\w./-]+")
_WELL_KNOWN_SECRETS = (
    "ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_SECRET", "GH_TOKEN", "GITHUB_TOKEN",
    "GITLAB_TOKEN", "GOOGLE_API_KEY", "HF_TOKEN", "NPM_TOKEN", "OPENAI_API_KEY", "PGPASSWORD",
)  # fmt: skip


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
    return bool(_CREDENTIALS.search(path))


def is_system_folder(path: str) -> bool:
    return bool(_SYSTEM.fullmatch(path))


def is_inside_system_folder(path: str) -> bool:
    return bool(_SYSTEM_INSIDE.fullmatch(path)) and not is_system_folder(path)


def is_secret(name: str, value: str) -> bool:
    if _SECRET_VALUE.search(value):
        return True
    return _is_secret_name(name) and not (_NO_SECRET.fullmatch(value) or _KEY_FILE.fullmatch(value))


def may_name_secret(pattern: str) -> bool:
    return _is_secret_name(pattern.rstrip("*")) or any(
        fnmatchcase(name, pattern) for name in _WELL_KNOWN_SECRETS
    )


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


def _is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(re.sub(r"[.-]", "_", name.upper())))
