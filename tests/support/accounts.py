"""A BusyBox image with several users, and files that not all of them may read."""

import io
import tarfile

from support import packing
from support.images import root_folder

PASSWD = b"root:x:0:0::/root:/bin/sh\nann:x:1200:1300::/home/ann:/bin/sh\n"
GROUP = b"root:x:0:\nann:x:1300:\nstaff:x:50:ann\n"
# By path: the content (None for a folder), the mode, the uid and the gid.
FILES = {
    "etc/passwd": (PASSWD, 0o644, 0, 0),
    "etc/group": (GROUP, 0o644, 0, 0),
    "home/ann": (None, 0o700, 1200, 1300),
    "home/ann/own": (b"ann's\n", 0o600, 1200, 1300),
    "secret": (None, 0o755, 0, 0),
    "secret/flag": (b"root's\n", 0o600, 0, 0),
    "secret/shared": (b"staff's\n", 0o640, 0, 50),
    "secret/closed": (None, 0o700, 0, 0),
    "secret/closed/inner": (b"root's\n", 0o644, 0, 0),
}


def accounts_layer():
    def as_roots(member):
        member.uid = member.gid = 0
        return None if member.name.removeprefix("./") in FILES else member

    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.add(root_folder("busybox"), ".", filter=as_roots)
        for path, (content, mode, uid, gid) in FILES.items():
            member = tarfile.TarInfo(f"./{path}")
            member.mode, member.uid, member.gid, member.size = mode, uid, gid, len(content or b"")
            member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            archive.addfile(member, io.BytesIO(content or b""))
        link = tarfile.TarInfo("./secret/link")
        link.type, link.linkname, link.mode = tarfile.LNKTYPE, "./secret/flag", 0o600
        archive.addfile(link)
    return out.getvalue()


def accounts_image(folder, user):
    """An archive of the image, whose config names this user."""
    return packing.saved(folder / f"{user}.tar", [accounts_layer()], User=user)
