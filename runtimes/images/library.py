"""Acquire, pull, import, commit and remove images. The code that fetches is loaded late."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from fumehood.policies.disk import ROOT_VOLUME, DiskState, PinnedImage, Stack, Volume
from fumehood.policies.escaping import one_line
from fumehood.policies.hosts import HostVerdict
from fumehood.policies.paths import within
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Image, diff_ids_of
from fumehood.runtimes.images.reference import Reference, is_path, stored_name
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage

_SHORT_DIGEST = r"(?:sha256:)?([0-9a-f]{12,64})"
_FILE_FIX = "Fix: check that path and its rights, and that the disk has room"


def acquire(
    image: str | PinnedImage, state_dir: Path, layers: Stack = (), bounds: HostVerdict | None = None
) -> Image:
    """Return an image for use as a root, fetched first if need be. The caller releases it.

    A snapshot's image is given as a PinnedImage, with the `layers` that the snapshot keeps of it.
    With `bounds`, a pull dials no private address but those that it allows.
    """
    if isinstance(image, PinnedImage):
        return _acquire_pinned(image, state_dir, layers)
    name, store = stored_name(image), ImageStore(state_dir)
    with _errors_naming(image):
        if is_path(image) and _is_root_folder(name, state_dir):
            return Image(PinnedImage(image, None, {}, name), (), store.layers)
        stamp = _stamp(name) if is_path(image) else ""
        if found := store.use(name, stamp, image):
            return found
        # Imported late: `fetch` is slow to load, and a stored image does not need it.
        from fumehood.runtimes.images import fetch  # noqa: PLC0415

        with store.fetching(name):
            while not (found := store.use(name, stamp, image)):
                if is_path(image):
                    fetch.from_packed(store, name, name, stamp)
                elif not fetch.from_v1(store, name):
                    _check_is_no_path(image)
                    try:
                        fetch.from_registry(store, Reference.parse(name), bounds)
                    except ImageError as error:
                        raise ImageError(f"it is not stored here, and {error}") from None
            return found


def _check_is_no_path(image: str) -> None:
    if ":" not in image and os.path.exists(image):
        raise ImageError(
            f"it could be a path or a registry's image. Fix: write ./{image} or {image}:latest"
        )


def _acquire_pinned(pinned: PinnedImage, state_dir: Path, layers: Stack) -> Image:
    if pinned.folder is None and not layers:
        return _acquire_engines(pinned, state_dir)
    image = Image(pinned, layers, ImageStore(state_dir).layers)
    if pinned.folder is not None and not os.path.isdir(pinned.folder):
        raise ImageError(
            f"the snapshot was made on the root folder {pinned.folder!r}, which is gone. "
            "Fix: put it back"
        )
    with contextlib.ExitStack() as holds:
        holds.enter_context(image.store.lease()).add(layers)
        image.holds = holds.pop_all()
    return image


def _acquire_engines(pinned: PinnedImage, state_dir: Path) -> Image:
    """The image that an engine or a cluster ran, if this store has or can pull the same one."""
    fix = (
        f"Fix: bring it here with `docker save -o app.tar {one_line(pinned.name)}` and "
        "`fumehood image import app.tar`, or use the snapshot on the runtime that made it"
    )
    cause = "the snapshot's image is in an engine's store"
    try:
        image = acquire(pinned.name, state_dir)
    except ImageError as error:
        raise ImageError(f"{cause} ({str(error).partition('. Fix: ')[0]}). {fix}") from None
    diff_ids = diff_ids_of(pinned)
    if pinned.digest != image.pinned.digest and not (
        diff_ids and diff_ids == diff_ids_of(image.pinned)
    ):
        image.release()
        raise ImageError(f"{cause}, and {pinned.name!r} is another image here. {fix}")
    return image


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
    name = None if name is None else new_name(name)
    with _errors_naming(path), (store := ImageStore(state_dir)).fetching(name or real):
        read = fetch.from_root if _is_root_folder(real, state_dir) else fetch.from_packed
        return read(store, real, name)


def commit(state: DiskState, snapshot: str, name: str, state_dir: Path) -> StoredImage:
    """Store a snapshot's root as the image `name`. Its other volumes are no part of that."""
    # Imported late: it is slow to load, and a start does not need it.
    from fumehood.runtimes.images.commit import from_snapshot  # noqa: PLC0415

    name, store = new_name(name), ImageStore(state_dir)
    try:
        if not state.image:
            raise ImageError(
                "its sandbox had no image, so it holds only changes to this machine's system "
                "folders. Fix: start from it with --snapshot, or prepare it again with --image"
            )
        root = state.volumes.get(ROOT_VOLUME, Volume())
        image = acquire(state.image, state_dir, root.base)
        with image.holds, store.fetching(name):
            return from_snapshot(store, image, root.changes, name)
    except (ImageError, OSError) as error:
        fix = "" if isinstance(error, ImageError) else f". {_FILE_FIX}"
        raise ImageError(f"cannot commit the snapshot {snapshot!r}: {error}{fix}") from None


def new_name(name: str) -> str:
    reference = Reference.parse(name)
    if reference.digest or is_path(name):
        raise ImageError(f"{name!r} cannot name a new image. Fix: write name[:TAG]")
    return str(reference)


def save(image: str, path: str, state_dir: Path) -> StoredImage:
    """Write an image as an archive, which appears whole or not at all."""
    # Imported late: it is slow to load, and a start does not need it.
    from fumehood.runtimes.images import export  # noqa: PLC0415

    store, entry = _stored(image, state_dir)
    name = None if "@" in entry.name or is_path(entry.name) else entry.name
    real = os.path.realpath(path)
    is_stream = os.path.exists(real) and not os.path.isfile(real)  # a pipe, or /dev/stdout
    draft = path if is_stream else f"{real}.{os.urandom(4).hex()}.partial"
    try:
        with open(draft, "wb") as file:
            export.write_archive(store, entry, name, file)
        if not is_stream:
            os.rename(draft, real)
    except OSError as error:
        raise ImageError(f"cannot write {path!r}: {error.strerror}. {_FILE_FIX}") from None
    finally:
        if not is_stream:
            Path(draft).unlink(missing_ok=True)
    return entry


def push(image: str, reference: str | None, state_dir: Path) -> tuple[str, str]:
    """Send an image to a registry. Return its name there, and its digest."""
    # Imported late: they are slow to load, and a start does not need them.
    from fumehood.runtimes.images import export, registry  # noqa: PLC0415

    store, entry = _stored(image, state_dir)
    target = Reference.parse(new_name(reference or image))
    try:
        with contextlib.closing(export.parts_of(store, entry, compresses=True)) as parts:
            return str(target), registry.push(target, parts)
    except (ImageError, OSError) as error:
        raise ImageError(f"cannot push {str(target)!r}: {error}") from None


def _stored(image: str, state_dir: Path) -> tuple[ImageStore, StoredImage]:
    store, name = ImageStore(state_dir), stored_name(image)
    if any(entry.name == name for entry in store.v1.entries()):
        acquire(image, state_dir).release()  # which moves it into the layer store
    if not (entry := store.find(name)):
        raise ImageError(f"no stored image is named {image!r}. Fix: see `fumehood image ls`")
    return store, entry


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
    store.collect()
    return chosen


@contextlib.contextmanager
def _errors_naming(image: str) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        raise ImageError(f"cannot use the image {image!r}: {error}") from None
    except OSError as error:
        why = f"{error!s:.400}. {_FILE_FIX}"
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
