"""The whole guest, built with ASan and UBSan, fed seeded frames that are nearly right."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from fumehood.runtimes.guest import wire
from fumehood.runtimes.guest.wire import Event, Request

SOURCE = Path(__file__).parents[3] / "runtimes/guest/src"
FROM_BROKER = ("copy_up.c", "credentials.c")
STREAMS = int(os.environ.get("FUMEHOOD_TEST_FUZZ_EXAMPLES", "40"))
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]
# The guest runs what it is told to, so it gets a throw-away container.
CONTAINER = [
    *("bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"),
    *("--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"),
    *(
        word
        for name in ("bin", "lib", "lib64")
        for word in ("--ro-bind-try", f"/{name}", f"/{name}")
    ),
    *("--size", str(16 << 20), "--tmpfs", "/tmp", "--clearenv"),
    *("--setenv", "ASAN_OPTIONS", "detect_leaks=0"),
]


def build(folder, source):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    define = ["-D_GNU_SOURCE", '-DBUILD_ID="0000000000000000"']
    files = [*source, *(SOURCE / "../../broker/src" / name for name in FROM_BROKER)]
    subprocess.run(["cc", *SANITIZERS, *define, "-o", folder / "guest", *files], check=True)
    return folder / "guest"


def feed(guest, data):
    command = [*CONTAINER, "--ro-bind", guest, "/guest", "/guest"]
    return subprocess.run(command, input=data, capture_output=True, timeout=60)


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    return build(tmp_path_factory.mktemp("sanitized"), SOURCE.glob("*.c"))


def frames(chance):
    yield wire.encode(Request.HELLO, body=wire.hello_body(0, 0, b"/usr/bin:" + b"x" * 5000))
    for _ in range(60):
        kind = chance.choice([*Request, *[Request.SPAWN, Request.INPUT] * 3])
        body = chance.choice([wire.NUMBER.pack(chance.randrange(5)), chance.randbytes(40)])
        if kind == Request.SPAWN:
            argv = chance.choice(
                [[b"/bin/cat"], [b"/bin/true"], [b"list", b"/tmp", b"9", b"0"], [b""]]
            )
            flags, shell_fd = chance.randrange(8), chance.choice([0, 0, 6, 250, 65535])
            body = wire.spawn_body(b"/tmp", argv, [b"A=b"], flags, (24, 80), shell_fd)
        elif kind == Request.WATCH_SPACE:
            folders = [b"/tmp"] * chance.choice([0, 1, 2, 40])
            watch = wire.SpaceWatch(*chance.choices([0, 1, 1 << 20, 2**64 - 1], k=7))
            body = watch.encode(folders)[wire.HEADER.size :]
        elif kind == Request.HELLO:
            continue
        frame = bytearray(wire.encode(kind, chance.randrange(6), body, chance.randrange(10)))
        if chance.random() < 0.3:
            place = chance.randrange(0 if chance.random() < 0.1 else wire.HEADER.size, len(frame))
            frame[place] = chance.choice([0, 255, chance.randrange(256)])
        yield frame


@pytest.mark.timeout(1800)
def test_no_stream_makes_it_misuse_memory(guest):
    answers = set()
    for seed in range(STREAMS):
        done = feed(guest, b"".join(frames(random.Random(seed))))
        assert done.returncode in (0, 125), (seed, done.stderr.decode())
        assert b"Sanitizer" not in done.stdout + done.stderr, seed
        assert b"runtime error" not in done.stdout + done.stderr, seed
        answers |= {frame.kind for frame in wire.Decoder().feed(done.stdout)}
    assert {Event.READY, Event.EXITED, Event.USAGE, Event.TERMINAL} <= answers


def test_the_channel_check_is_what_keeps_it_safe(guest, tmp_path):
    beyond = wire.encode(Request.PING, wire.MAX_CHANNELS)
    assert b"bad frame" in feed(guest, beyond).stderr
    for headers in ("broker/src", "landlock/src"):
        shutil.copytree(SOURCE.parents[1] / headers, tmp_path / headers)
    unguarded = shutil.copytree(SOURCE, tmp_path / "guest-source/src") / "frames.c"
    unguarded.write_text(unguarded.read_text().replace(">= MAX_CHANNELS", "> MAX_CHANNELS"))
    stderr = feed(build(tmp_path, unguarded.parent.glob("*.c")), beyond).stderr
    assert b"out of bounds" in stderr


def test_a_file_operation_with_too_few_arguments_fails_cleanly(guest):
    body = wire.spawn_body(b"/tmp", [b"list"], [], wire.SpawnFlag.FILE_OPERATION)
    command = [*CONTAINER, "--ro-bind", guest, "/guest", "/guest"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        run.stdin.write(wire.encode(Request.SPAWN, body=body))
        assert b"22 list" in run.stdout.read(4096)


def test_hanging_up_a_tunnel_that_never_began_leaves_the_stream_open(guest):
    command = [*CONTAINER, "--ro-bind", guest, "/guest", "/guest"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as run:
        for _ in range(2):
            run.stdin.write(wire.encode(Request.HANG_UP, 3))
            assert [f.kind for f in wire.Decoder().feed(run.stdout.read(4096))] == [Event.HUNG_UP]
