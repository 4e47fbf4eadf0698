"""Real overlay mounts of stored layers, and random changes to them.

Run as a program, this is the mounter: it has every right over one kind of owners, in a mount
namespace of its own, and answers pickled calls. It imports nothing but the standard library.
"""

import contextlib
import ctypes
import hashlib
import mmap
import os
import pickle
import random
import shutil
import stat
import struct
import subprocess
import sys

NAMES = [b"a", b"b", b"c", b"a.b", b"a b", b"-\n\xff\xfe", b".wh.a", "é".encode(), b"n" * 255]
MODES = [0, 0o400, 0o644, 0o755, 0o1777, 0o2750, 0o4755]
XATTRS = ["user.plain", "user.overlay.opaque", "user.overlay.whiteout"]
_libc = ctypes.CDLL(None, use_errno=True)
_mapped = []


class Mounter:
    """Calls the functions below in the mounter."""

    def __init__(self, owners):
        from fumehood.runtimes.guest.binaries import program_path
        from fumehood.runtimes.launcher import CLONE_FLAGS, words

        steps = [*owners.stage_steps, ("unshare", CLONE_FLAGS["mount"]), ("private",)]
        steps.append(("exec", sys.executable, "-B", "-I", "-S", __file__))
        self.process = subprocess.Popen(
            [program_path("launcher"), *words(steps)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __call__(self, name, *arguments):
        pickle.dump((name, arguments), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def reach(self, path):
        return f"/proc/{self.process.pid}/root{path}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()


def _mount(kind, target, options):
    os.makedirs(target, exist_ok=True)
    if _libc.mount(b"none", target.encode(), kind, 0, options.encode()):
        raise OSError(ctypes.get_errno(), f"cannot mount {options}")


def mount_tmpfs(target):
    _mount(b"tmpfs", target, "")


def mount_overlay(store, lowers, folder, top):
    """Mount at folder/merged. `top` is the mode, the owner and the group of the upper."""
    for name in ("upper", "work", "empty"):
        os.makedirs(f"{folder}/{name}")
    os.chown(f"{folder}/upper", *top[1:])
    os.chmod(f"{folder}/upper", top[0])
    os.chdir(store if lowers else "/")
    lowers = ":".join(reversed(lowers)) or f"{folder}/empty"
    options = f"lowerdir={lowers},upperdir={folder}/upper,workdir={folder}/work,userxattr,volatile"
    _mount(b"overlay", f"{folder}/merged", options)


def unmount(folder):
    _libc.umount2(f"{folder}/merged".encode(), 2)


def shell(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, stdout=-1).stdout


def map_file(path):
    with open(path, "r+b") as file:
        _mapped.append(mmap.mmap(file.fileno(), 0))


def write_mapped(data):
    _mapped[-1][: len(data)] = data


def unmap():
    _mapped.pop().close()


def _paths(top):
    return sorted(
        os.path.join(parent, name)
        for parent, folders, files in os.walk(os.fsencode(top))
        for name in folders + files
    )


def scan(top):
    """All that a sandbox can tell of each path."""
    found, first_names = {}, {}
    for path in _paths(top):
        facts, name = os.lstat(path), os.fsdecode(path)[len(top) + 1 :]
        if stat.S_ISSOCK(facts.st_mode):
            continue
        seen = {"mode": facts.st_mode, "owner": (facts.st_uid, facts.st_gid)}
        seen["modified_ns"] = facts.st_mtime_ns
        if stat.S_ISLNK(facts.st_mode):
            seen["link"] = os.fsdecode(os.readlink(path))
        else:
            seen["xattrs"] = {key: os.getxattr(path, key) for key in os.listxattr(path)}
        if stat.S_ISREG(facts.st_mode):
            with open(path, "rb") as file:
                seen["content"] = hashlib.md5(file.read()).hexdigest()
            # Overlayfs may give the names of one copied-up file different inode numbers.
            inode = (facts.st_ctime_ns, *seen["owner"], facts.st_mtime_ns, seen["content"])
            seen["same_as"] = first_names.setdefault(inode, name) if facts.st_nlink > 1 else name
            seen["is_sparse"] = facts.st_size - facts.st_blocks * 512 > 2**19
        found[name] = seen
    return found


def change(top, seed, count, uids, gids):
    """Make random changes. Those that the kernel refuses are passed over."""
    chance = random.Random(seed)
    for _ in range(count):
        paths = _paths(top)
        folders = [os.fsencode(top), *(p for p in paths if stat.S_ISDIR(os.lstat(p).st_mode))]
        new = os.path.join(chance.choice(folders), chance.choice(NAMES))
        old = chance.choice(paths) if paths else new
        owner = chance.choice(uids), chance.choice(gids)
        with contextlib.suppress(OSError):
            _change_one(chance, old, new, owner)


def _change_one(chance, old, new, owner):
    makes = ["file", "file", "folder", "folder", "folder", "sparse", "symlink", "fifo", "socket"]
    alters = ["remove", "replace", "rename", "rename", "link", "attributes", "xattr", "acl"]
    action = chance.choice([*makes, *alters, "append", "map", "mapped", "mapped", "move back"])
    is_file = os.path.lexists(old) and stat.S_ISREG(os.lstat(old).st_mode)
    if action in ("remove", "replace", "move back"):
        aside = os.path.dirname(old) + b"/aside"
        inside = os.listdir(old) if action == "move back" and not os.path.islink(old) else []
        if inside:
            os.rename(kept := os.path.join(old, min(inside)), aside)
        shutil.rmtree(old) if stat.S_ISDIR(os.lstat(old).st_mode) else os.unlink(old)
        if action != "remove":
            _make(chance, "folder" if inside else chance.choice(makes), old, owner)
        if inside:
            os.rename(aside, kept)
    elif action in makes:
        _make(chance, action, new, owner)
    elif action == "rename":
        os.rename(old, new)
    elif action == "link" and is_file:
        os.link(old, new)
    elif action == "append" and is_file:
        with open(old, "ab") as file:
            file.write(chance.randbytes(10))
    elif action == "map" and is_file and os.path.getsize(old):
        map_file(old)
    elif action == "mapped" and _mapped:
        chance.choice(_mapped)[0] = chance.randrange(256)
    elif os.path.islink(old):
        return
    elif action == "attributes":
        os.chown(old, *owner)
        os.chmod(old, chance.choice(MODES))
        os.utime(old, ns=(0, chance.randrange(-(10**18), 2 * 10**18)))
    elif action == "xattr":
        os.setxattr(old, chance.choice(XATTRS), chance.choice([b"y", b"", b"\0\xff"]))
    elif action == "acl" and (is_file or os.path.isdir(old)):
        rights = [(1, 7, -1), (2, 4, owner[0]), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
        entries = b"".join(struct.pack("<HHi", *each) for each in rights)
        os.setxattr(old, "system.posix_acl_access", struct.pack("<I", 2) + entries)


def _make(chance, kind, path, owner):
    if kind == "folder":
        os.mkdir(path)
    elif kind == "symlink":
        os.symlink(chance.choice([b"/etc", b"..", b"a", b"\xff"]), path)
    elif kind == "fifo":
        os.mkfifo(path)
    elif kind == "socket":
        os.mknod(path, stat.S_IFSOCK | 0o600)
    else:
        with open(path, "xb") as file:
            file.write(chance.randbytes(chance.choice([0, 5, 5000, 70_000])))
            if kind == "sparse":
                file.seek(2**20)
                file.write(b"middle")
                file.truncate(3 * 2**20)
    os.chown(path, *owner, follow_symlinks=False)


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            pickle.dump(globals()[name](*arguments), sys.stdout.buffer)
            sys.stdout.flush()
