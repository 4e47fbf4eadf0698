"""The generated /etc of a sandbox with no image, which tells nothing of the host's accounts."""

from collections.abc import Mapping

from fumehood.policies.declared import Declared
from fumehood.policies.spec import User

HOSTNAME = "sandbox"
HOST_ADDRESS = "127.0.1.1"
NAME_SERVER = "127.0.0.1"  # the guest; resolvers ask here even with no resolv.conf
RESOLV_CONF = f"nameserver {NAME_SERVER}\n"
_NOBODY = 65534
_PROXY_VARIABLES = "http_proxy https_proxy all_proxy no_proxy"
# sudo clears the environment, and `sudo apt-get` would not find the proxy.
SUDO_FILES = {
    "/etc/sudoers.d/fumehood": (
        f'Defaults env_keep += "{_PROXY_VARIABLES} {_PROXY_VARIABLES.upper()}"\n'
    )
}


def named_hosts(declared: Declared | None) -> dict[str, str]:
    """The names in /etc/hosts beside localhost, each with its address. Its own name comes first."""
    declared = declared or Declared()
    own = dict.fromkeys((declared.hostname or HOSTNAME, *declared.own_names), HOST_ADDRESS)
    return own | {name: str(address) for name, address in declared.extra_hosts.items()}


def made_up_files(
    user: User, network_files: Mapping[str, str], declared: Declared | None = None
) -> dict[str, str]:
    users = {
        0: "root:x:0:0:root:/root:/bin/sh",
        _NOBODY: f"nobody:x:{_NOBODY}:{_NOBODY}:nobody:/nonexistent:/bin/false",
        user.uid: f"{user.name}:x:{user.uid}:{user.gid}:{user.name}:{user.home}:/bin/sh",
    }
    groups = {0: "root", _NOBODY: "nogroup", user.gid: user.name}
    named = named_hosts(declared)
    loopback = "127.0.0.1 localhost\n::1 localhost ip6-localhost\n"
    loopback += "".join(f"{address} {name}\n" for name, address in named.items())
    files = {
        "/etc/resolv.conf": RESOLV_CONF,
        **network_files,
        "/etc/passwd": "".join(f"{line}\n" for line in users.values()),
        "/etc/group": "".join(f"{name}:x:{gid}:\n" for gid, name in groups.items()),
        "/etc/hostname": f"{next(iter(named))}\n",
        "/etc/hosts": loopback + network_files.get("/etc/hosts", ""),
        "/etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
        # A repository may appear to be another user's here. Trusting it risks only the sandbox.
        "/etc/gitconfig": "[safe]\n\tdirectory = *\n",
    }
    # Replace any bytes from the host's files that are not UTF-8.
    return {path: text.encode(errors="replace").decode() for path, text in files.items()}
