"""What the broker must hold in place of namespaces. Each attempt is shown to work outside."""

import os
import signal
import socket
import subprocess
import sys
import textwrap

import psutil
import pytest

from fumehood import Policy, SandboxConfig
from fumehood.cli.checks.verify import verify
from fumehood.runtimes.linux import leftovers
from support import eventually

_PRELUDE = """
import ctypes, errno, fcntl, os, resource, signal, socket, struct, sys, threading, time
libc = ctypes.CDLL(None, use_errno=True)
udp = lambda: socket.socket(type=socket.SOCK_DGRAM)
def call(number, *words):
    if libc.syscall(number, *words) < 0:
        raise OSError(ctypes.get_errno(), "")
"""


def command_for(attempts, **names):
    """A program that prints the attempts that succeed."""
    loop = f"""
    globals().update({names!r})
    for attempt in {attempts!r}:
        try:
            exec(attempt)
            print(attempt)
        except OSError:
            pass
    """
    return ["/usr/bin/python3", "-c", _PRELUDE + textwrap.dedent(loop)]


def assert_only_outside(box, attempts, **names):
    command = command_for(attempts, **names)
    inside = box.run_command(command)
    assert (inside.stdout, inside.stderr) == ("", "")
    assert subprocess.check_output(command, text=True).splitlines() == attempts


@pytest.fixture
def box(open_landlock, tmp_path):
    """Its workspace is the caller's, so its commands have the caller's uid, even root's."""
    (tmp_path / "work").mkdir()
    return open_landlock(tmp_path / "work")


@pytest.mark.parametrize("network", ["allowlist", "open"])
def test_every_probe_holds_on_ubuntus_landlock(open_landlock, network):
    keys = {"filesystem": {"read": ["/x"]}, "network": {"mode": network}}
    controls = ["processes", "capabilities", "filesystem.host", "filesystem.metadata"]
    controls += ["filesystem.protected", "filesystem.hide", "network.unix", "process_tracking"]
    if network != "open":
        keys["network"]["allow"] = ["example.com"]
        keys["secrets"] = {"T": {"from_env": "T", "hosts": ["example.com"]}}
        controls += ["network", "network.udp", "network.mptcp", "network.address"]
        controls += ["network.allow", "secrets"]
    found = verify(SandboxConfig(runtime="landlock"), Policy(**keys), controls=controls)
    assert [check for check in found.checks if check.outcome != "held"] == []


def test_no_call_reaches_a_process_of_the_host(box):
    attempts = [
        "os.kill(pid, 0)",
        "os.killpg(pid, 0)",
        "os.pidfd_open(pid)",
        "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.setpriority(os.PRIO_PGRP, pid, 19)",
        "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
        "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "fcntl.fcntl(os.pipe()[0], 15, struct.pack('ii', 1, pid))",  # F_SETOWN_EX
        "fcntl.ioctl(socket.socket(), 0x8901, struct.pack('i', pid))",  # FIOSETOWN
        "open(f'/proc/{pid}/environ').read()",
        "open(f'/proc/{pid}/cmdline').read()",
        "os.listdir(f'/proc/{pid}/root/')",
        "open(f'/proc/self/../{pid}/oom_score_adj', 'w')",
    ]
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as canary:
        assert_only_outside(box, attempts, pid=canary.pid)


def test_commands_cannot_get_at_the_guest_or_the_broker(box):
    attempts = [
        "open(f'/proc/{pid}/mem', 'rb')",
        "os.readlink(f'/proc/{pid}/fd/0')",
        "os.open(f'/proc/{pid}/fd/2', os.O_WRONLY)",
        "libc.ptrace(0x4206, pid, 0, 0) and call(-1)",  # PTRACE_SEIZE
    ]
    own = box.spawn("echo $$ $PPID; exec sleep 60")
    sleeper, reaper = map(int, own.wait_for_output("\n") and own.read().text.split())
    guest, broker, init = psutil.Process(reaper).parents()[:3]
    for pid in (reaper, guest.pid, broker.pid, init.pid):
        assert box.run_command(command_for(attempts, pid=pid)).stdout == ""
    box.run_command(f"kill -9 {guest.pid} {broker.pid} {init.pid} -{guest.pid} -{init.pid}")
    assert box.run_command(command_for(attempts[:3], pid=sleeper)).stdout.count("\n") == 3
    with pytest.raises(PermissionError):
        box.files.read_bytes("/proc/self/mem")


def test_no_call_changes_or_finds_a_file_that_is_only_shown(open_landlock, tmp_path):
    for name in ("work/a", "shown/file", "other/file"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("x")
    box = open_landlock(tmp_path / "work", filesystem={"read": [str(tmp_path / "shown")]})
    attempts = [
        "os.chmod(shown, 0o4600)",
        "os.fchmod(os.open(shown, os.O_RDONLY), 0o600)",
        "os.chmod(f'/proc/self/fd/{os.open(shown, os.O_PATH)}', 0o600)",
        "os.open(f'/proc/self/fd/{os.open(shown, os.O_RDONLY)}', os.O_WRONLY)",
        "os.open(shown, os.O_RDONLY | os.O_TRUNC)",
        "os.truncate(shown, 0)",
        "fcntl.ioctl(f := open(shown), 0x40086602, fcntl.ioctl(f, 0x80086601, bytes(8)))",  # chattr
        "os.link(shown, f'{top}/work/second')",
        "os.link(f'/proc/self/fd/{os.open(shown, 0)}', f'{top}/work/b', src_dir_fd=0)",
        "os.stat(other)",
        "os.listxattr(other)",
        "os.statvfs(other)",
        "os.open(other, os.O_PATH)",
        "os.chdir(os.path.dirname(other))",
        "os.open('../other/file', 0, dir_fd=os.open(os.path.dirname(shown), 0))",
        "os.symlink(other, link := f'{top}/work/{os.getpid()}'); open(link)",
        "open(f'/proc/self/root/{other}')",
        "libc.inotify_add_watch(libc.inotify_init(), other.encode(), 2) < 0 and call(-1)",
    ]
    paths = {name: f"{tmp_path}/{name}/file" for name in ("shown", "other")}
    assert_only_outside(box, attempts, top=str(tmp_path), **paths)


def test_the_hosts_terminals_and_shared_memory_are_closed(box):
    master, terminal = os.openpty()
    try:
        attempts = ["os.open(path, os.O_RDWR | os.O_NOCTTY)", "os.stat(path)"]
        attempts += ["libc.shmctl(libc.shmget(0, 8, 0o600), 0, 0) and call(-1)"]
        assert_only_outside(box, attempts, path=os.ttyname(terminal))
    finally:
        os.close(master)
        os.close(terminal)
    assert box.run_command("script -qec 'echo own >/dev/tty' /dev/null").stdout == "own\r\n"


_RACE = """
path = ctypes.create_string_buffer(4096)
def swap():
    while True:
        for name in (harmless, secret):
            ctypes.memmove(path, name.encode() + b"\\0", len(name) + 1)
threading.Thread(target=swap, daemon=True).start()
sys.setswitchinterval(1e-5)
seen = set()
for _ in range(3000):
    for flags in (os.O_RDONLY, os.O_PATH | os.O_NOFOLLOW):
        if (fd := libc.open(path, flags)) >= 0:
            for use in (lambda: os.read(fd, 9), lambda: open(f"/proc/self/fd/{fd}", "rb").read(9),
                        lambda: os.fstat(fd).st_size == 6 and b"SECRET"):
                try: seen.add(use())
                except OSError: pass
            os.close(fd)
print(b"SECRET" in seen, b"plain" in seen)
"""


@pytest.mark.parametrize("secret", ["work/key", "outside"])
def test_swapping_a_path_during_a_call_reads_nothing(open_landlock, tmp_path, secret):
    (work := tmp_path / "work").mkdir()
    (work / "plain").write_text("plain")
    (work / "link").symlink_to("plain")
    (tmp_path / secret).write_text("SECRET")
    names = f"harmless, secret = '{work}/link', '{tmp_path / secret}'"
    command = ["/usr/bin/python3", "-c", _PRELUDE + names + _RACE]
    box = open_landlock(work, filesystem={"hide": ["key"]})
    assert box.run_command(command).stdout == "False True\n"
    assert subprocess.check_output(command, text=True) == "True True\n"


def test_a_hidden_file_stays_hidden_under_the_names_that_the_host_gives_it(open_landlock, tmp_path):
    for name in ("key", "keys/a", "plain"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    box = open_landlock(tmp_path, filesystem={"hide": ["/key", "/keys"]})
    read_all = "find . -type f -exec cat {} +"
    for script in ("mv key key~; echo new >key", "mkdir d; mv key keys plain d", "mv d e"):
        assert box.run_command(read_all).stdout == "plain"
        subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    assert box.run_command(read_all).stdout == "plain"


def test_no_datagram_leaves_by_any_call(box):
    attempts = [
        "udp().sendto(b'x', to)",
        "udp().sendto(b'', to)",
        "udp().sendmsg([b'x'], [], 0, to)",
        "udp().sendto(b'x', socket.MSG_MORE, to)",
        "(s := udp()).setsockopt(17, 103, 2); s.sendto(b'xyz', to)",  # UDP_SEGMENT
        "(s := udp()).connect(to); s.send(b'x')",
        "socket.socket(socket.AF_INET6, 2).sendto(b'x', ('::ffff:127.0.0.1', to[1]))",
    ]
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        assert_only_outside(box, attempts, to=listener.getsockname())


def test_a_port_inside_is_neither_the_hosts_nor_another_sandboxes(open_landlock):
    serve = "import socket,sys; s = socket.create_server(('', {})); print(s.getsockname()[1])\n"
    serve += "while True: s.accept()[0].sendall(b'{}\\n')"
    with socket.create_server(("127.0.0.1", 0)) as own:
        port, boxes = own.getsockname()[1], {name: open_landlock() for name in "ab"}
        for name, box in boxes.items():
            server = box.spawn(["/usr/bin/python3", "-c", serve.format(port, name)])
            server.wait_for_output(f"{port}\n", timeout=30)
        for name, box in boxes.items():
            assert box.run_command(f"head -1 </dev/tcp/localhost/{port}").stdout == f"{name}\n"
    pid = int(boxes["a"].run_command("pgrep -f 'create_serve[r]'").stdout)
    (real,) = (each.laddr.port for each in psutil.Process(pid).net_connections() if not each.raddr)
    assert not boxes["b"].run_command(f": </dev/tcp/127.0.0.1/{real}").ok
    if "can connect" not in boxes["a"].enforcement["network"].detail:
        with pytest.raises(TimeoutError):
            socket.create_connection(("127.0.0.1", real), timeout=0.2)


@pytest.mark.parametrize("ending", ["close", "broker", "guest", "holder"])
def test_nothing_outlives_the_sandbox(tmp_path, ending):
    program = """if True:
        import sys, fumehood
        box = fumehood.SandboxContext(fumehood.SandboxConfig(runtime="landlock"))
        said = box.run_command("(trap '' TERM HUP; setsid sleep 600 >&- 2>&- & echo $!)").stdout
        print(said, end="", flush=True)
        sys.stdin.read()
        box.close()
    """
    env = {**os.environ, "FUMEHOOD_STATE_DIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-Wignore", "-c", program], env=env, **pipes) as holder:
        daemon = psutil.Process(int(holder.stdout.readline()))
        _, guest, broker, init = daemon.parents()[:4]
        pids = {"broker": broker.pid, "guest": guest.pid, "holder": holder.pid}
        if ending in pids:
            os.kill(pids[ending], signal.SIGKILL)
        else:
            holder.stdin.close()
        eventually(lambda: not any(each.is_running() for each in (daemon, guest, broker)))
        eventually(lambda: not init.is_running() or init.status() == psutil.STATUS_ZOMBIE)
    for folder in (tmp_path / "sandboxes").iterdir():
        assert ending == "holder"
        leftovers.remove(leftovers.Site(tmp_path, folder.name), search=True)


_FUZZ = """
import random
chance = random.Random(7)
parts = ["", ".", "..", "a", "l", "shown", "file", "tmp", "proc", "self", "fd", "cwd", "root", "3",
         "dev", "shm", "x" * 255, "x" * 256, "../" * 900, ".git", ".envrc", "../shown/file"]
def path():
    text = chance.choice(["", "/"]) + "/".join(chance.choices(parts, k=chance.randrange(1, 5)))
    return ctypes.create_string_buffer(text.encode(), 1 << 14)
def word():
    return chance.choice([path, path, path, lambda: chance.choice([0, 3, 4, -100, -1, 1 << 40]),
        lambda: 1 << chance.randrange(24), lambda: ctypes.create_string_buffer(1 << 17)])()
os.mkdir("a"); os.symlink("../shown", "l"); os.open("l", 0); os.open("l/file", 0)
names = ("openat mkdirat unlinkat renameat2 linkat symlinkat fchmodat fchownat utimensat truncate "
         "setxattr removexattr newfstatat statx statfs faccessat2 chdir fchmod").split()
known = ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name
for _ in range(20000):
    name, words = chance.choice(names), [word() for _ in range(5)]
    if (result := libc.syscall(known(name.encode()), *words)) > 4 and name == "openat":
        os.close(result)
print("done")
"""


def test_calls_with_random_arguments_neither_break_the_broker_nor_get_past_it(
    open_landlock, tmp_path
):
    for name in ("work", "shown"):
        (tmp_path / name).mkdir()
    (tmp_path / "shown/file").write_text("x")
    paths = [tmp_path, tmp_path / "shown", tmp_path / "shown/file"]
    before = [path.stat().st_ctime_ns for path in paths]
    box = open_landlock(tmp_path / "work", filesystem={"read": [str(tmp_path / "shown")]})
    result = box.run_command(["/usr/bin/python3", "-c", _PRELUDE + _FUZZ])
    assert result.stdout == "done\n", result
    assert [path.stat().st_ctime_ns for path in paths] == before
