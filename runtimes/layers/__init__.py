"""The layer store: the files of images, snapshots and overlays."""
