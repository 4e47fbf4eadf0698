"""Translates owners and extended attributes between a manifest and a folder on disk."""

import struct
from collections.abc import Callable, Mapping, Sequence

from fumehood.policies.mounts import IdMaps, IdRange

NOBODY = 65534  # stands for an id that the other side does not have
_OVERLAY = "user.overlay."
_ESCAPED = "user.overlay.overlay."  # overlayfs shows this as the plain prefix, and does not obey it
_CAPABILITY = "security.capability"
_ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_ACL_ENTRY = struct.Struct("<HHI")
_ACL_USER, _ACL_GROUP = 2, 8

Translate = Callable[[int], int]


def to_disk(ranges: Sequence[IdRange]) -> Translate:
    return _translator(ranges, _translator(ranges, ranges[0].outside)(NOBODY))


def from_disk(ranges: Sequence[IdRange]) -> Translate:
    return _translator([IdRange(r.outside, r.inside, r.size) for r in ranges], NOBODY)


def xattrs_to_disk(xattrs: Mapping[str, bytes], maps: IdMaps) -> dict[str, bytes]:
    """Those that a sandbox can see. The others, such as `trusted.*`, stay in the manifest."""
    written = _translated(xattrs, to_disk(maps.uids), to_disk(maps.gids))
    for name, value in xattrs.items():
        if name.startswith("user."):
            is_reserved = name.startswith(_OVERLAY)
            written[_ESCAPED + name.removeprefix(_OVERLAY) if is_reserved else name] = value
    return written


def xattrs_from_upper(
    xattrs: Mapping[str, bytes], uid: Translate, gid: Translate
) -> dict[str, bytes]:
    """Those that the sandbox saw, without the marks of overlayfs and the host's labels."""
    seen = _translated(xattrs, uid, gid)
    for name, value in xattrs.items():
        if name.startswith(_ESCAPED):
            seen[_OVERLAY + name.removeprefix(_ESCAPED)] = value
        elif name.startswith("user.") and not name.startswith(_OVERLAY):
            seen[name] = value
    return seen


def _translator(ranges: Sequence[IdRange], otherwise: int) -> Translate:
    def translate(number: int) -> int:
        for inside, outside, size in ranges:
            if inside <= number < inside + size:
                return outside + number - inside
        return otherwise

    return translate


def _translated(xattrs: Mapping[str, bytes], uid: Translate, gid: Translate) -> dict[str, bytes]:
    """The attributes that have ids in their values."""
    result = {}
    if len(value := xattrs.get(_CAPABILITY, b"")) in (20, 24):
        # Version 3 ends with the root for whom it holds. Version 2 has none, which means 0.
        root = uid(int.from_bytes(value[20:], "little"))
        version, end = (b"\3", root.to_bytes(4, "little")) if root else (b"\2", b"")
        result[_CAPABILITY] = value[:3] + version + value[4:20] + end
    for name in _ACLS:
        if len(value := xattrs.get(name, b"")) % _ACL_ENTRY.size == 4:
            result[name] = value[:4] + b"".join(
                _ACL_ENTRY.pack(tag, rights, {_ACL_USER: uid, _ACL_GROUP: gid}.get(tag, int)(who))
                for tag, rights, who in _ACL_ENTRY.iter_unpack(value[4:])
            )
    return result
