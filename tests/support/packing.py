"""Makes layers, OCI layouts and `docker save` archives from plain data."""

import gzip
import hashlib
import io
import json
import tarfile

from fumehood.runtimes.images.oci_terms import architecture
from support.images import root_folder

OCI = "application/vnd.oci.image"


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def link(text, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": text}


def layer(*entries):
    """Each is a name and its bytes, None for a folder, or a dict of tar fields."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, what in entries:
            member, content = tarfile.TarInfo(name), what if isinstance(what, bytes) else b""
            member.size, member.mode = len(content), 0o755
            fields = {"type": tarfile.DIRTYPE} if what is None else what
            for key, value in fields.items() if isinstance(fields, dict) else ():
                setattr(member, key, value)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


def busybox_layer():
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        archive.add(root_folder("busybox"), ".")
    return out.getvalue()


def config_of(layers, machine=None, **settings):
    rootfs = {"type": "layers", "diff_ids": list(map(digest, layers))}
    platform = {"os": "linux", "architecture": machine or architecture()}
    return json.dumps({**platform, "config": settings, "rootfs": rootfs}).encode()


def saved(path, layers, names=("saved:1",), **settings):
    """As Docker wrote it before version 25."""
    config = config_of(layers, **settings)
    files = {f"{number}/layer.tar": data for number, data in enumerate(layers)}
    listing = [{"Config": f"{digest(config)[7:]}.json", "RepoTags": names, "Layers": list(files)}]
    files |= {listing[0]["Config"]: config, "manifest.json": json.dumps(listing).encode()}
    path.write_bytes(layer(*files.items()))
    return str(path)


class Blobs(dict):
    """By digest, each after those that it names."""

    def add(self, kind, data):
        if isinstance(data, dict):
            data = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.{kind}", **data}).encode()
        self[digest(data)] = data
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(data), "size": len(data)}

    def image(self, layers, machine=None, **settings):
        config = self.add("config.v1+json", config_of(layers, machine, **settings))
        packed = [self.add("layer.v1.tar+gzip", gzip.compress(x, 1, mtime=0)) for x in layers]
        manifest = self.add("manifest.v1+json", {"config": config, "layers": packed})
        return {**manifest, "platform": {"os": "linux", "architecture": machine or architecture()}}

    def index(self, *manifests):
        return self.add("index.v1+json", {"manifests": manifests})

    def layout(self, folder, *tops):
        (folder / "blobs/sha256").mkdir(parents=True)
        for name, data in self.items():
            (folder / "blobs" / name.replace(":", "/")).write_bytes(data)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
        (folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": tops}))
        return str(folder)


def stored_layers(state_dir):
    """The folders of the whole and the partial layers in a state folder."""
    return [path for part in ("l", "partial") for path in state_dir.glob(f"layers/v1/{part}/*")]
