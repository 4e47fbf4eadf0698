"""What making an image shares with reading one. Unlike `manifests.py`, it loads no pydantic."""

import hashlib
import os

MAX_LAYERS = 1024

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def architecture() -> str:
    return _ARCHITECTURES.get(os.uname().machine, os.uname().machine)


def digest_of(data: bytes, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"
