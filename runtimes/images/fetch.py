"""Brings an image into the store: whole and verified, or not at all."""

import os
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from fumehood.runtimes.images import archives, layers, manifests
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import Contents, variables
from fumehood.runtimes.images.manifests import ImageParts
from fumehood.runtimes.images.reference import Reference
from fumehood.runtimes.images.store import ImageStore, StoredImage


def from_registry(store: ImageStore, reference: Reference) -> StoredImage:
    # Imported late: requests is slow to load, and only a pull needs it.
    from fumehood.runtimes.images.registry import open_remote  # noqa: PLC0415

    with open_remote(reference) as parts:
        return install(store, parts, str(reference))


def from_packed(store: ImageStore, path: str, name: str | None, stamp: str = "") -> StoredImage:
    """Import a layout or an archive. With no `name`, use the first that it was saved with."""
    with archives.open_packed(path) as parts:
        if not name and not parts.names:
            raise unnamed()
        return install(store, parts, name or str(Reference.parse(parts.names[0])), stamp)


def from_root(store: ImageStore, path: str, name: str | None) -> StoredImage:
    if not name:
        raise unnamed()
    with store.staging_folder() as staging, archives.open_root(path, staging) as parts:
        return install(store, parts, name)


def unnamed() -> ImageError:
    return ImageError("it has no name of its own. Fix: give one after the path")


def install(store: ImageStore, parts: ImageParts, name: str, stamp: str = "") -> StoredImage:
    entry = StoredImage(
        name, parts.digest, manifests.digest_of(parts.config).partition(":")[2], stamp
    )
    if not store.add_name(entry):
        with store.staging_folder() as staging:
            folder = staging / "image"
            store.add(entry, folder, _unpack(parts, folder, name))
    return entry


def _unpack(parts: ImageParts, folder: Path, name: str) -> Contents:
    config = manifests.parse(manifests.Config, parts.config)
    diff_ids = config.rootfs.diff_ids or []
    if not config.runs_here:
        raise manifests.wrong_platform(str(config))
    if len(diff_ids) != len(parts.layers):
        raise ImageError("its manifest and its config differ in layers. Fix: build it again")
    if (total := sum(blob.size for blob in parts.layers)) > layers.MAX_BYTES:
        raise layers.too_large(f"{layers.MAX_BYTES} bytes")
    root = folder / "root"
    root.mkdir(parents=True)
    root.chmod(0o755)
    unpacker = layers.Unpacker(str(root))
    with _progress_bar() as bar:
        task = bar.add_task("", total=total)
        for number, (blob, diff_id) in enumerate(zip(parts.layers, diff_ids, strict=True), 1):
            bar.update(task, description=f"{os.path.basename(name):.40} {number}/{len(diff_ids)}")
            with tempfile.TemporaryFile(dir=folder) as file:
                for chunk in manifests.verified(blob):
                    bar.advance(task, file.write(chunk))
                file.seek(0)
                unpacker.apply(file, diff_id)
    settings = config.config or manifests.RunSettings.model_validate({})
    return Contents(variables(settings.env), settings.working_dir or "", unpacker.size)


def _progress_bar() -> Progress:
    """A progress bar that is shown only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        DownloadColumn(binary_units=True),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (sys.stderr and sys.stderr.isatty()),
    )
