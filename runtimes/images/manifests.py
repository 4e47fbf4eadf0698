"""The documents that describe an image, and the way from an index to this machine's layers."""

import contextlib
import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.oci_terms import MAX_LAYERS, architecture
from fumehood.runtimes.images.reference import DIGEST

MAX_DOCUMENT_BYTES = 8 << 20
MAX_INDEX_DEPTH = 4
FULL_NAME = "io.containerd.image.name"  # an annotation in a layout's index
_SUBJECT = "io.containerd.manifest.subject"  # marks a signature or the like, which is no image

Chunks = Generator[bytes, None, None]
Digest = Annotated[str, Field(pattern=f"^(?:{DIGEST})$")]
_Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Model = TypeVar("Model", bound=BaseModel)


class Platform(BaseModel):
    os: str = "linux"
    architecture: str = ""
    variant: str | None = None

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def runs_here(self) -> bool:
        return self.os == "linux" and self.architecture in ("", architecture())


class Descriptor(BaseModel):
    digest: Digest
    size: int = Field(ge=0)
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(BaseModel):
    """An image's manifest, or an index of them."""

    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = Field(None, max_length=MAX_LAYERS)


class RunSettings(BaseModel):
    env: list[_Text] | None = Field(None, alias="Env")
    working_dir: _Text | None = Field(None, alias="WorkingDir")
    user: _Text | None = Field(None, alias="User")


class RootFs(BaseModel):
    diff_ids: list[Digest] | None = Field(None, max_length=MAX_LAYERS)


class Config(Platform):
    config: RunSettings | None = None
    rootfs: RootFs


@dataclass(frozen=True)
class Blob:
    read: Callable[[], Chunks]
    size: int
    # None from `docker save`, which gives only the unpacked layer's digest.
    digest: str | None = None


@dataclass(frozen=True)
class ImageParts:
    """An image that is ready to be unpacked, from a registry or from disk."""

    digest: str  # of the manifest or index that was asked for; of the config, if there is neither
    config: bytes  # already verified
    layers: Sequence[Blob]
    names: Sequence[str] = ()  # the names that an archive was saved with
    is_remote: bool = False


def parse(model: type[Model], data: bytes) -> Model:
    try:
        return model.model_validate_json(data)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise ImageError(
            f"its description is not valid ({where!r:.80}: {first['msg']}). "
            "Fix: use an image in Docker's or OCI's format"
        ) from None


def verified(blob: Blob) -> Chunks:
    """Yield a blob's chunks. A wrong digest raises only at the end, so use none before then."""
    algorithm = (blob.digest or "sha256").partition(":")[0]
    running, size = hashlib.new(algorithm), 0
    with contextlib.closing(blob.read()) as chunks:
        for chunk in chunks:
            running.update(chunk)
            size += len(chunk)
            if size > blob.size:
                break
            yield chunk
    if size != blob.size or blob.digest not in (None, f"{algorithm}:{running.hexdigest()}"):
        raise ImageError(f"a part does not match its digest, {blob.digest}. Fix: get it again")


def document(chunks: Iterable[bytes]) -> bytes:
    """Join the chunks of a JSON document, within the size limit."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_DOCUMENT_BYTES:
            raise ImageError(
                f"its description has over {MAX_DOCUMENT_BYTES} bytes. Fix: use another image"
            )
    return bytes(data)


def for_this_machine(choices: Sequence[Descriptor]) -> list[Descriptor]:
    """The descriptors that run on this machine, with the baseline CPU variant first."""
    choices = [each for each in choices if _SUBJECT not in (each.annotations or {})]
    matching = [c for c in choices if c.platform is None or c.platform.runs_here]
    if not matching:
        raise wrong_platform(", ".join(dict.fromkeys(str(c.platform) for c in choices)))
    return sorted(matching, key=lambda c: (c.platform and c.platform.variant) or "")


def wrong_platform(offered: str) -> ImageError:
    return ImageError(
        f"it is for {offered or 'no machine'!r:.200}. Fix: use one for linux/{architecture()}"
    )


def follow(
    data: bytes,
    digest: str,
    read_manifest: Callable[[str], Chunks],
    read_blob: Callable[[str], Chunks],
) -> ImageParts:
    """Follow a verified manifest or index to this machine's image. Each reader takes a digest."""

    def blob(entry: Descriptor, read: Callable[[str], Chunks]) -> Blob:
        return Blob(lambda: read(entry.digest), entry.size, entry.digest)

    for _ in range(MAX_INDEX_DEPTH + 1):
        manifest = parse(Manifest, data)
        if manifest.config:
            config = document(verified(blob(manifest.config, read_blob)))
            return ImageParts(
                digest, config, [blob(part, read_blob) for part in manifest.layers or ()]
            )
        if manifest.manifests is None:
            break
        data = document(verified(blob(for_this_machine(manifest.manifests)[0], read_manifest)))
    raise ImageError("its manifest leads to no image. Fix: push it again with a current tool")
