"""Following the links in a sandbox's path."""

import errno
import posixpath

from fumehood.api.arguments import AnyUser
from fumehood.api.files import AsyncFiles
from fumehood.base.file_errors import file_error

_MAX_LINKS = 40  # the same as Linux's limit


async def real_path(files: AsyncFiles, path: str, user: AnyUser = None) -> str:
    """An absolute path with no link, `.` or `..` in it. Missing names are kept; a loop raises."""
    resolved, links, ahead = "/", 0, path.split("/")[::-1]
    while ahead:
        name = ahead.pop()
        if name == "..":
            resolved = posixpath.dirname(resolved)
        elif name not in ("", "."):
            step = posixpath.join(resolved, name)
            target = await _link_target(files, step, user)
            if target is None:
                resolved = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise file_error(errno.ELOOP, path)
            resolved = "/" if target.startswith("/") else resolved
            ahead += target.split("/")[::-1]
    return resolved


async def _link_target(files: AsyncFiles, path: str, user: AnyUser) -> str | None:
    try:
        return (await files.stat(path, follow_symlinks=False, user=user)).target
    except (FileNotFoundError, NotADirectoryError):
        return None
