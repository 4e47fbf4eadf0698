"""`fumehood image`: the store that builtin, crun, runc and runsc take their images from."""

import contextlib
import time

import click

from fumehood.base.settings.locations import configured_state_dir
from fumehood.cli.options import json_option
from fumehood.cli.printing import mebibytes, print_json, print_table, print_text, say
from fumehood.policies.escaping import one_line
from fumehood.runtimes.images import library
from fumehood.runtimes.images.errors import ImageError
from fumehood.runtimes.images.image import run_settings, variables
from fumehood.runtimes.images.store import ImageStore
from fumehood.runtimes.images.stored import StoredImage

_SHORT_DIGEST_LENGTH = len("sha256:") + 12


@click.command()
@click.argument("reference")
@json_option
def pull(reference: str, as_json: bool) -> None:
    """Fetch an image from a registry, or bring its tag up to date."""
    _print_stored(library.pull(reference, configured_state_dir()), as_json)


@click.command("import")
@click.argument("path")
@click.argument("name", required=False)
@json_option
def import_(path: str, name: str | None, as_json: bool) -> None:
    """Store a root folder, an OCI layout or a `docker save` archive.

    NAME defaults to the one that the image was saved with.
    """
    _print_stored(library.import_path(path, name, configured_state_dir()), as_json)


@click.command()
@click.argument("snapshot")
@click.argument("image")
@json_option
def commit(snapshot: str, image: str, as_json: bool) -> None:
    """Store a snapshot's files as an image, with the config of the image that it was made on.

    An overlay workspace is no part of the image.
    """
    # Imported late: only this command needs the registry.
    from fumehood.state import snapshots  # noqa: PLC0415
    from fumehood.state.folder import default_store  # noqa: PLC0415

    store = default_store()
    with store.layers.lease() as lease:
        disk = snapshots.pin(store, snapshot, lease).disk
        entry = library.commit(disk, snapshot, image, store.path)
    if disk.workspace:
        say(f"the workspace, {one_line(disk.workspace)}, is not in the image.")
    _print_stored(entry, as_json)


@click.command()
@click.argument("image")
@click.option("-o", "--output", metavar="FILE", required=True, help="Where the archive goes.")
@json_option
def save(image: str, output: str, as_json: bool) -> None:
    """Write a stored image as a tar that is both an OCI layout and what `docker load` reads."""
    entry = library.save(image, output, configured_state_dir())
    if as_json:
        print_json({"name": entry.name, "file": output})


@click.command()
@click.argument("image")
@click.argument("reference", required=False)
@json_option
def push(image: str, reference: str | None, as_json: bool) -> None:
    """Send a stored image to a registry, as REFERENCE or else under its own name."""
    name, digest = library.push(image, reference, configured_state_dir())
    print_json({"name": name, "digest": digest}) if as_json else print_text(f"{name} {digest}")


@click.command()
@json_option
def prune(as_json: bool) -> None:
    """Clear the build cache: its steps, its cache mounts, and the images that have no tag."""
    # Imported late: only this command needs it.
    from fumehood.state import build_cache  # noqa: PLC0415

    removed = build_cache.prune(configured_state_dir(), 0)
    freed = ImageStore(configured_state_dir()).layers.collect()
    if as_json:
        print_json({"removed": removed, "freed": freed})
    else:
        print_text(f"removed {removed} entries, and freed {mebibytes(freed)} of layers")


@click.command()
@json_option
def ls(as_json: bool) -> None:
    """List the stored images."""
    images = ImageStore(configured_state_dir()).entries()
    if as_json:
        print_json(list(map(image_summary, images)))
        return
    rows = (
        (
            entry.name,
            entry.digest[:_SHORT_DIGEST_LENGTH],
            f"{entry.size / 2**20:.1f} MiB",
            time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.stored)),
            "kept" if entry.has_owners else "lost",
        )
        for entry in images
    )
    print_table(("NAME", "DIGEST", "SIZE", "STORED", "OWNERS"), rows)
    if not all(entry.has_owners for entry in images):
        say(
            "an earlier release stored the images whose owners are lost. They still run, but "
            "every file is root's and none is set-id. Pull or import them again to mend that."
        )


@click.command()
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("-f", "--force", is_flag=True, help="Pass over an image that is gone already.")
def rm(images: tuple[str, ...], force: bool) -> None:
    """Remove images, by name or digest. Sandboxes and snapshots keep the files they need."""
    for image in images:
        with contextlib.suppress(*[ImageError] * force):
            for entry in library.remove(image, configured_state_dir()):
                print_text(one_line(entry.name))


def _plain(entry: StoredImage) -> dict[str, object]:
    return {"name": entry.name, "digest": entry.digest, "stored": entry.stored}


def image_summary(entry: StoredImage) -> dict[str, object]:
    settings = run_settings(entry.config)
    return {
        **_plain(entry),
        "env": variables(settings.get("Env")),
        "working_dir": settings.get("WorkingDir") or "",
        "size": entry.size,
        "has_owners": entry.has_owners,
        "config": entry.config,
    }


def _print_stored(entry: StoredImage, as_json: bool) -> None:
    if as_json:
        print_json(_plain(entry))
    else:
        print_text(f"{entry.name} {entry.digest}")
