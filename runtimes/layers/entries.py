"""What a layer says of one path."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Kind = Literal["file", "directory", "symlink", "hardlink", "fifo", "whiteout"]


class LayerEntry(NamedTuple):
    path: str  # relative to the layer's top, which is ""; as os.fsdecode gives it
    kind: Kind
    mode: int = 0  # permissions, with the set-id and sticky bits
    uid: int = 0  # as a sandbox sees it, however it is stored
    gid: int = 0
    size: int = 0  # of a file
    modified_ns: int = 0
    link: str = ""  # a symbolic link's text, or the earlier path in this layer of a hard link
    is_opaque: bool = False  # a folder that hides what lower layers have in it
    xattrs: Mapping[str, bytes] = {}
