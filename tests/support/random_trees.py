"""Runs inside a sandbox: changes a tree at random, or describes it.

`change FOLDER SEED` makes a round of changes for each line of its input, and keeps files mapped.
"""

import hashlib
import json
import mmap
import os
import random
import shutil
import stat
import sys

NAMES = ["a", "b", "c", "d e", "\udcff", ".wh.f", "g\n"]
MODES = [0o000, 0o400, 0o644, 0o755, 0o1777, 0o2750, 0o4711]


def paths_under(top):
    for parent, folders, files in os.walk(top):
        yield from (os.path.join(parent, name) for name in sorted(folders + files))
        folders.sort()


def describe(top):
    found, first_names = {}, {}
    for path in paths_under(top):
        status = os.lstat(path)
        found[path] = facts = [oct(status.st_mode), status.st_uid, status.st_gid]
        if stat.S_ISLNK(status.st_mode):
            facts.append(os.readlink(path))
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                facts += [status.st_size, hashlib.sha256(file.read()).hexdigest()]
            facts += [status.st_mtime_ns, first_names.setdefault(status.st_ino, path)]
            facts.append({name: os.getxattr(path, name).hex() for name in os.listxattr(path)})
    return found


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


class Changer:
    def __init__(self, top, seed):
        self.top, self.chance, self.maps = top, random.Random(seed), []
        self.can_own = os.environ["CAN_OWN"] == "yes"

    def pick(self, is_kind=lambda mode: True):
        fitting = [path for path in paths_under(self.top) if is_kind(os.lstat(path).st_mode)]
        return self.chance.choice(fitting) if fitting else None

    def free_path(self):
        folder = self.chance.choice([self.top, self.pick(stat.S_ISDIR) or self.top])
        remove(path := os.path.join(folder, self.chance.choice(NAMES)))
        return path

    def change_file(self):
        with open(self.free_path(), "wb") as file:
            file.write(self.chance.randbytes(self.chance.choice([0, 10, 70_000])))

    def change_sparse(self):
        with open(self.free_path(), "wb") as file:
            file.seek(self.chance.randrange(1 << 20))
            file.write(b"island")
            file.truncate(1 << 21)

    def change_mapped(self):
        with open(self.free_path(), "w+b") as file:
            file.write(bytes(8192))
            file.flush()
            self.maps.append(mmap.mmap(file.fileno(), 8192))

    def change_folder(self):
        os.makedirs(f"{self.free_path()}/{self.chance.choice(NAMES)}")

    def change_symlink(self):
        os.symlink(self.chance.choice(["/etc/passwd", "..", "nowhere", *NAMES]), self.free_path())

    def change_fifo(self):
        os.mkfifo(self.free_path())

    def change_hard_link(self):
        path = self.free_path()
        if source := self.pick(stat.S_ISREG):
            os.link(source, path)

    def change_in_place(self):
        """The size and the time of modification stay the same."""
        if path := self.pick(stat.S_ISREG):
            before = os.stat(path)
            with open(path, "r+b") as file:
                file.write(self.chance.randbytes(min(before.st_size, 4)))
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def change_attribute(self):
        if path := self.pick(stat.S_ISREG):
            os.setxattr(path, "user.note", self.chance.randbytes(3))

    def change_mode(self):
        if path := self.pick(lambda mode: not stat.S_ISLNK(mode)):
            os.chmod(path, self.chance.choice(MODES))

    def change_owner(self):
        if self.can_own and (path := self.pick()):
            os.lchown(path, self.chance.choice([0, 1, 1000]), self.chance.choice([0, 5, 999]))

    def change_replaced_folder(self):
        if path := self.pick(stat.S_ISDIR):
            shutil.rmtree(path)
            os.makedirs(f"{path}/{self.chance.choice(NAMES)}")

    def change_name(self):
        path = self.free_path()
        if (source := self.pick()) and not path.startswith(f"{source}/"):
            os.rename(source, path)

    def round(self):
        changes = [getattr(self, name) for name in dir(self) if name.startswith("change_")]
        for _ in range(25):
            self.chance.choice(changes)()
        for mapped in self.maps:  # never synced, so a second write changes no time
            mapped[:8] = self.chance.randbytes(8)


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        print(json.dumps(describe(sys.argv[2])))
    else:
        os.makedirs(sys.argv[2], exist_ok=True)
        changer = Changer(*sys.argv[2:])
        for line in sys.stdin:
            changer.round()
            print("done", line, end="", flush=True)
