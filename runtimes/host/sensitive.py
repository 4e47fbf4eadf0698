"""Which host paths no hint may advise opening. It goes by names alone, and reads no such path."""

import re

from fumehood.policies.paths import within, within_any
from fumehood.runtimes.host import homes
from fumehood.runtimes.host.credentials import is_workspace_credential

_IN_HOME = (
    *homes.CREDENTIALS,
    *(".m2/settings.xml", ".m2/settings-security.xml", ".gradle/gradle.properties"),
    *(".gem/credentials", ".bundle/config", ".composer/auth.json", ".config/composer/auth.json"),
    *(".config/git/credentials", ".config/hub", ".config/glab-cli", ".config/op", ".config/rclone"),
    *(".config/containers/auth.json", ".config/sops", ".config/doctl", ".terraform.d", ".oci"),
    *(".config/pip", ".pip", ".config/uv", ".config/pypoetry/auth.toml", ".nuget/NuGet"),
    *(".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface", ".kaggle"),
    *(".claude", ".claude.json", ".codex", ".pki", ".mozilla", ".thunderbird", ".Xauthority"),
    *(".config/google-chrome", ".config/chromium", ".bash_history", ".zsh_history", ".yarnrc"),
    "Library/Keychains",
)
_IN_SYSTEM = (
    *("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/sudoers", "/etc/ssh"),
    *("/etc/ssl/private", "/etc/pki/tls/private", "/etc/letsencrypt", "/etc/krb5.keytab"),
    *("/etc/kubernetes", "/etc/rancher", "/etc/wireguard", "/etc/apt/auth.conf"),
    *("/etc/apt/auth.conf.d", "/etc/NetworkManager/system-connections"),
    *("/run/secrets", "/run/credentials", "/run/user", "/var/run/secrets", "/var/run/user"),
)
_HOME = re.compile(r"/root(?=/|$)|/(home|Users)/[^/]+")
# Keys, files that are named for a secret, and sockets, which stand for their daemon's rights.
_LEAF = re.compile(
    r".*\.(key|p12|pfx|jks|keystore|keytab|kdbx|ppk|sock|socket)|.*(key|priv).*\.pem|krb5cc_.*"
    r"|\.?(.*[._-])?(credentials?|token|password|api[_-]?key)(\.(json|toml|ya?ml|txt|ini))?",
    re.IGNORECASE | re.DOTALL,
)


def is_credential(path: str) -> bool:
    """Whether an absolute, normalised path is a well-known credential, or lies in one."""
    if within_any(path, _IN_SYSTEM) or any(f"/{name}/" in f"{path}/" for name in _IN_HOME):
        return True
    return is_workspace_credential(path) or bool(_LEAF.fullmatch(path.rpartition("/")[2]))


def may_hold_credentials(path: str) -> bool:
    """Whether a path is a credential, a folder above a well-known one, or a whole home."""
    own = {*homes.all_homes(), homes.caller_home()}
    own |= {match[0]} if (match := _HOME.match(path)) else set()
    known = (*_IN_SYSTEM, *(f"{home}/{name}" for home in own for name in _IN_HOME))
    is_above = any(within(each, path) for each in known) or path in ("/home", "/Users")
    return is_above or is_credential(path)
