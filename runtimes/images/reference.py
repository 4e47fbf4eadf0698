"""What `image` names: a path, or a reference to a registry."""

import os
import re
from dataclasses import dataclass

from fumehood.runtimes.images.errors import ImageError

DOCKER_HUB = "docker.io"
DIGEST = r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}"
MAX_REFERENCE_LENGTH = 512
_ARCHIVE_ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_HOST = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?"
_REST = rf"({_WORD}(?:/{_WORD})*)(?::(\w[\w.-]{{0,127}}))?(?:@({DIGEST}))?"


@dataclass(frozen=True)
class Reference:
    registry: str
    repository: str
    tag: str
    digest: str | None

    @classmethod
    def parse(cls, text: str) -> "Reference":
        host, slash, rest = text.partition("/")
        if not slash or not ("." in host or ":" in host or host == "localhost"):
            host, rest = DOCKER_HUB, text
        match = len(text) <= MAX_REFERENCE_LENGTH and re.fullmatch(_REST, rest, re.ASCII)
        if not match or not re.fullmatch(_HOST, host):
            raise ImageError(
                f"{text!r:.200} is not an image's name. Fix: write "
                "[REGISTRY/]name[:TAG][@sha256:HEX] in lower case, or start a path with / or ./"
            )
        repository, tag, digest = match.groups()
        host = host.lower()
        if host in (DOCKER_HUB, f"index.{DOCKER_HUB}"):
            host = DOCKER_HUB
            repository = repository if "/" in repository else f"library/{repository}"
        return cls(host, repository, tag or "latest", digest)

    def __str__(self) -> str:
        version = f"@{self.digest}" if self.digest else f":{self.tag}"
        return f"{self.registry}/{self.repository}{version}"


def is_path(image: str) -> bool:
    """Whether `image` is a path.

    Only the spelling counts, so a local file cannot pose as an image.
    """
    is_archive = image.endswith(_ARCHIVE_ENDINGS) and ":" not in image
    return is_archive or image.startswith(("/", ".", "~"))


def stored_name(image: str) -> str:
    if "\0" in image or not is_path(image):
        return str(Reference.parse(image))
    return os.path.realpath(os.path.expanduser(image))
