"""The blocking face of a sandbox's files."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.files import AsyncFiles


class Files(Blocking[AsyncFiles]):
    """A sandbox's files, as its user sees them. Relative paths start at its working folder."""

    read_bytes = blocking(AsyncFiles.read_bytes)
    read_text = blocking(AsyncFiles.read_text)
    write = blocking(AsyncFiles.write)
    list = blocking(AsyncFiles.list)
    stat = blocking(AsyncFiles.stat)
    mkdir = blocking(AsyncFiles.mkdir)
    remove = blocking(AsyncFiles.remove)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
