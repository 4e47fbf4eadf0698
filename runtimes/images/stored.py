"""What the image store records under a name."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from fumehood.policies.disk import Stack

UNFINISHED = "unfinished-pull/"  # starts the refs that keep the layers of a pull that failed


class StoredImage(NamedTuple):
    name: str
    digest: str
    stored: float  # when, in seconds since 1970
    config: Mapping[str, Any] = {}  # the whole of its OCI config
    layers: Stack = ()
    size: int = 0  # of its layers' files, shared or not
    stamp: str = ""  # of the source file, so that a change to it is noticed
    has_owners: bool = True  # False if it comes from `images/v1`, which kept none
    is_made_here: bool = False  # built or committed, so no engine or registry has it


def name_hash(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()
