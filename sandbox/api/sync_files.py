"""The blocking form of a sandbox's files."""

from fumehood.api.blocking import Blocking, blocking
from fumehood.api.files import AsyncFiles


class Files(Blocking[AsyncFiles]):
    """A sandbox's files, read and written as its own user.

    It can do what a command can and no more, and needs no program in the image. Relative paths
    start at the sandbox's working folder. Get one from `SandboxContext.files`.
    """

    read_bytes = blocking(AsyncFiles.read_bytes)
    read_text = blocking(AsyncFiles.read_text)
    write = blocking(AsyncFiles.write)
    list = blocking(AsyncFiles.list)
    stat = blocking(AsyncFiles.stat)
    mkdir = blocking(AsyncFiles.mkdir)
    remove = blocking(AsyncFiles.remove)
    upload = blocking(AsyncFiles.upload)
    download = blocking(AsyncFiles.download)
