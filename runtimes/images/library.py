"""Acquire, pull, import and remove images. The code that fetches is loaded only when needed."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fumehood.policies.paths import within
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Image
from fumehood.runtimes.images.reference import Reference, is_path, stored_name
from fumehood.runtimes.images.store import ImageStore, StoredImage

_SHORT_DIGEST = r"(?:sha256:)?([0-9a-f]{12,64})"


def acquire(image: str, state_dir: Path) -> Image:
    """Return an image for use as a root, fetched first if need be. The caller releases it."""
    name = stored_name(image)
    with _errors_naming(image):
        if is_path(image) and _is_root_folder(name, state_dir):
            return Image(name)
        store = ImageStore(state_dir)
        stamp = _stamp(name) if is_path(image) else ""
        if found := store.use(name, stamp):
            return found
        if not is_path(image) and ":" not in image and os.path.exists(image):
            raise ImageError(
                f"it could be a path or a registry's image. Fix: write ./{image} or {image}:latest"
            )
        # Imported late: `fetch` is slow to load, and a stored image does not need it.
        from fumehood.runtimes.images import fetch  # noqa: PLC0415

        with store.fetching(name):
            while not (found := store.use(name, stamp)):
                if is_path(image):
                    fetch.from_packed(store, name, name, stamp)
                else:
                    fetch.from_registry(store, Reference.parse(name))
            return found


def pull(image: str, state_dir: Path) -> StoredImage:
    """Fetch an image from its registry, even if its name is stored."""
    # Imported late: `fetch` is slow to load, and a stored image does not need it.
    from fumehood.runtimes.images import fetch  # noqa: PLC0415

    with _errors_naming(image):
        if is_path(image):
            raise ImageError("it is a path. Fix: use `fumehood image import`")
    reference = Reference.parse(image)
    with _errors_naming(image), (store := ImageStore(state_dir)).fetching(str(reference)):
        return fetch.from_registry(store, reference)


def import_path(path: str, name: str | None, state_dir: Path) -> StoredImage:
    # Imported late: `fetch` is slow to load, and a stored image does not need it.
    from fumehood.runtimes.images import fetch  # noqa: PLC0415

    real = os.path.realpath(path)
    if name is not None:
        reference = Reference.parse(name)
        if reference.digest or is_path(name):
            raise ImageError(f"{name!r} cannot name an import. Fix: write name[:TAG]")
        name = str(reference)
    with _errors_naming(path), (store := ImageStore(state_dir)).fetching(name or real):
        read = fetch.from_root if _is_root_folder(real, state_dir) else fetch.from_packed
        return read(store, real, name)


def remove(image: str, state_dir: Path) -> list[StoredImage]:
    """Remove by name, or by 12 or more digits of a digest. Files stay while they are in use."""
    store, name = ImageStore(state_dir), stored_name(image)
    entries = store.entries()
    chosen = [entry for entry in entries if entry.name == name]
    if not chosen and (digits := re.fullmatch(_SHORT_DIGEST, image)):
        chosen = [e for e in entries if e.digest.partition(":")[2].startswith(digits[1])]
    if not chosen:
        raise ImageError(f"no stored image is named {image!r}. Fix: see `fumehood image ls`")
    for entry in chosen:
        store.forget(entry.name)
    return chosen


@contextlib.contextmanager
def _errors_naming(image: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"cannot use the image {image!r}: {error}") from None
    except OSError as error:
        why = f"{error!s:.400}. Fix: check that path and its rights, and that the disk has room"
        if isinstance(error, FileNotFoundError) and error.filename == os.path.realpath(image):
            why = "there is no such file or folder. Fix: correct the path"
        raise ImageError(f"cannot use the image {image!r}: {why}") from None


def _is_root_folder(path: str, state_dir: Path) -> bool:
    if os.path.isfile(path):
        return False
    names = set(os.listdir(path))
    if "oci-layout" in names or {"manifest.json", "repositories"} <= names:
        return False
    # A sandbox can read every file in its root, whoever owns it.
    if any(within(os.path.realpath(p), path) for p in (state_dir, os.path.expanduser("~"))):
        raise ImageError(
            "it holds your home or fumehood's state folder. Fix: name a folder that holds only "
            "the image, or leave `image` out to get this machine's system folders"
        )
    return True


def _stamp(path: str) -> str:
    """A value that changes when the archive or layout at `path` does."""
    if os.path.isdir(path):
        listings = (f"{path}/{name}" for name in ("index.json", "manifest.json"))
        path = next(filter(os.path.exists, listings), path)
    status = os.stat(path)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
