"""Where things lie in the layer store, and its locks. docs/storage.md describes both."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import os
from collections.abc import Iterator

from fumehood.policies.errors import FumehoodError, StateError
from fumehood.runtimes.host.locks import LockWaiter, has_given_up

LAYERS, REFS, LEASES, PARTIAL, CACHES, LOCKS = "l", "refs", "leases", "partial", "folders", "locks"
# Files in a layer's folder, beside its manifest and its forms.
SYNCED = "synced"  # all of the layer has reached the disk
HIDES_ALL = "hides-all"  # its top is opaque, which overlayfs cannot be told
SOURCES = "sources"  # it stands for these layers in mounts, and is kept as long as they are
_NAME_LENGTH = 24
_FIXES = {
    errno.ENOSPC: "Free some space, for example with `fumehood gc`.",
    errno.EDQUOT: "Free some space, for example with `fumehood gc`.",
    errno.EMFILE: "Raise `ulimit -n`.",
}


def new_name() -> str:
    return os.urandom(_NAME_LENGTH // 2).hex()


def hashed_name(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:_NAME_LENGTH]


def name_of(layer: str) -> str:
    """The name of a layer's folder. It is short and harmless, whatever id a caller chose."""
    is_name = len(layer) == _NAME_LENGTH and not layer.strip("0123456789abcdef")
    return layer if is_name else hashed_name(layer)


def layer_folder(root: str, layer: str) -> str:
    return f"{root}/{LAYERS}/{name_of(layer)}"


def sources_of(root: str, name: str) -> list[str]:
    return words_in(f"{root}/{LAYERS}/{name}/{SOURCES}")


@functools.cache
def boot_id() -> str:
    """What was written under another one, and not synced, may be lost."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as file:
            return file.read().strip()
    except OSError:
        import psutil  # noqa: PLC0415 (slow to load, and needed only away from Linux)

        return str(psutil.boot_time())


def make_folders(root: str) -> None:
    """Layers hold set-id files, so no other user may get past the store's own folders."""
    store = os.path.dirname(root)
    os.makedirs(os.path.dirname(store), 0o700, exist_ok=True)
    parts = (LAYERS, REFS, PARTIAL, CACHES, LOCKS, LEASES)  # whoever sees the last one has all
    for folder in (store, root, *(f"{root}/{part}" for part in parts)):
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700)


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []


def words_in(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except FileNotFoundError:
        return []


def touch(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def stop_if_cancelled() -> None:
    if has_given_up():
        raise StateError("the copy into the layer store was cancelled.")


@contextlib.contextmanager
def explained(root: str, copied: str = "") -> Iterator[None]:
    """Turn the system's refusal into a StateError that has the fix."""
    try:
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, (ConnectionError, TimeoutError, FumehoodError)):
            raise  # of a stream that the caller gave
        subject = f" ({os.fsdecode(error.filename)[:200]!r})" if error.filename else ""
        fix = _FIXES.get(error.errno, "Mend that, or use another FUMEHOOD_STATE_DIR.")
        what = f"cannot copy {copied} to {root}" if copied else f"the layer store {root} failed"
        raise StateError(f"{what}: {error.strerror}{subject}. {fix}") from error


@contextlib.contextmanager
def store_lock(root: str, how: int) -> Iterator[None]:
    """Shared while a lease or a ref takes up a layer, and exclusive while garbage is picked."""
    with locked(root, os.O_RDONLY, how, "the layer store", is_brief=how == fcntl.LOCK_EX):
        yield


@contextlib.contextmanager
def making(root: str, name: str) -> Iterator[None]:
    """Held while something is made, so that others who need it wait and do not make it too."""
    path = f"{root}/{LOCKS}/{name}"
    while True:
        with locked(path, os.O_RDONLY | os.O_CREAT, fcntl.LOCK_EX, "a layer") as descriptor:
            if os.fstat(descriptor).st_nlink:  # otherwise its last holder has removed it
                try:
                    yield
                finally:
                    os.unlink(path)
                return


def remove_if_unlocked(path: str) -> bool:
    """Remove a lease or a lock whose holder has died. False if the holder is alive."""
    try:
        with open(path, "rb", buffering=0) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(file.fileno()).st_nlink:
                os.unlink(path)
            fcntl.flock(file, fcntl.LOCK_UN)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


@contextlib.contextmanager
def locked(path: str, flags: int, how: int, what: str, is_brief: bool = False) -> Iterator[int]:
    descriptor, locker = os.open(path, flags, 0o600), os.getpid()
    try:
        is_exclusive = how == fcntl.LOCK_EX
        waiter = LockWaiter(
            f"{what} ({path})", [path], is_brief=is_brief, readers_block=is_exclusive
        )
        for _ in waiter.attempts():
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(descriptor, how | fcntl.LOCK_NB)
                break
        yield descriptor
    finally:
        # Unlock explicitly, but only in the process that locked: a forked child shares the lock.
        if os.getpid() == locker:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
