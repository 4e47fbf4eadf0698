"""The host's system folders, and the non-sensitive parts of its /etc that programs need."""

import functools
import glob
import os

from fumehood.policies.facts import System
from fumehood.policies.paths import within_any
from fumehood.policies.spec import Bind
from fumehood.runtimes.hostfs.files import read_text, trace

FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = (
    *("alternatives", "ld.so.cache", "ld.so.conf", "ld.so.conf.d", "ld-musl-*.path"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "ca-certificates/extracted"),
    *("pki/ca-trust/extracted", "pki/java", "pki/tls/cert.pem", "pki/tls/certs"),
    *("pki/tls/openssl.cnf", "crypto-policies"),
    *("os-release", "debian_version", "mime.types", "protocols", "services"),
    # Distributions move these out of /usr, and link to them from there.
    *("fonts", "java", "java-*", "maven/m2.conf", "maven/logging", "php", "R", "texmf"),
)


def system(*, open_network: bool, local_time: bool = False) -> System:
    """What a sandbox with no image is shown. Without `local_time`, its zone is UTC."""
    found = _layout(local_time)
    # The layout is cached, and a system upgrade may have removed a path since.
    found = found._replace(binds=tuple(b for b in found.binds if os.access(b.source, os.F_OK)))
    if not open_network:
        return found
    files = {path: read_text(path) for path in ("/etc/hosts", "/etc/resolv.conf")}
    return found._replace(network_files=files)


@functools.cache
def _layout(local_time: bool) -> System:
    names = (*_ETC, "localtime") if local_time else _ETC
    binds: list[Bind] = []
    links = {"/etc/mtab": "../proc/self/mounts"}
    for path in (*FOLDERS, *(path for name in names for path in sorted(glob.glob(f"/etc/{name}")))):
        real, _ = trace(path)
        if real is None:
            continue
        if within_any(real, (bind.target for bind in binds if bind.source == bind.target)):
            links[path] = os.path.relpath(real, os.path.dirname(path))
        else:
            binds.append(Bind(real, path))
    return System(tuple(binds), links)
