"""What the broker emulates gives the same output as a container does."""

# ruff: noqa: E501 (the scripts read best unbroken)

import subprocess
import sys

import pytest

from fumehood import Policy

_PYTHON = "/usr/bin/python3 -c"
SCRIPTS = {
    "folders": "cd /tmp; mkdir -p a/b; ln -s a/b l; cd l; pwd -P; cd -P ../../..; pwd -P; ls /tmp/l/..",
    "programs": "cp /bin/sleep /tmp/nap; /tmp/nap 9 & until grep -q nap /proc/$!/comm; do :; done; "
    "readlink /proc/$!/exe; kill $!",
    "scripts": r"""cd /tmp; cp /bin/sh own; printf '#!/tmp/own -e\necho $0 $1 $-; ls /proc/$$/fd' >s
    printf '#!/bin/sh\necho $0 $#' >t; printf '#!/tmp/s' >u; printf '#!/nothing' >v; chmod +x s t u v
    /tmp/s 'a b' | head -1; ./t; /tmp/t 1 2; /tmp/u | head -1; /tmp/v 2>&-; echo $?""",
    "fifos": "cd; mkfifo p; (sleep 0.1; echo late >p) & cat p; (sleep 0.1; cat p) & echo early >p; wait; "
    "timeout 0.1 cat p; echo $?; diff <(echo a) <(echo a); echo out >/dev/stdout",
    "interrupted": f"""cd; mkfifo q; {_PYTHON} '
import signal, sys
signal.signal(signal.SIGALRM, lambda *_: sys.exit(7)); signal.setitimer(0, 0.05); open("q")'; echo $?""",
    "errors": "cd; touch f; mkdir d; for c in 'mkdir /usr/x' 'rmdir /tmp' 'cat f/x' 'rm -d d/.' "
    "'mv d d/e' 'ln -s f f' 'cd f' ./f 'touch /etc/passwd' 'mkdir .' 'ln f /tmp/g/h'; do $c 2>&1; done",
    "watching": f"""{_PYTHON} '
import ctypes, os
libc = ctypes.CDLL(None); fd = libc.inotify_init(); os.mkdir("/tmp/w")
print(libc.inotify_add_watch(fd, b"/tmp/w", 256)); open("/tmp/w/new", "w"); print(os.read(fd, 99)[16:19])'""",
    "sockets": f"""{_PYTHON} '
import socket as s, time
for family, name in ((s.AF_UNIX, "/tmp/sock"), (s.AF_UNIX, "\\0name"), (s.AF_INET, ("127.0.0.1", 80))):
    server, client = s.socket(family), s.socket(family)
    print(client.connect_ex(name))
    server.bind(name); server.listen(); client.connect(name); client.send(b"x")
    print(server.getsockname(), server.accept()[0].recv(1), client.connect_ex(name))
    try: s.socket(family).bind(name)
    except OSError as error: print(error)
probe = s.socket(); probe.bind(("", 81)); probe.close(); s.create_server(("", 81))
one, other = s.socketpair(type=s.SOCK_DGRAM); one.send(b"a"); one.send(b"b"); print(other.recv(9))
print(s.gethostbyname(s.gethostname()))'""",
    "many sockets": f"""{_PYTHON} '
import socket as s
kept = s.socket()
for _ in range(3000): s.socket().close()
kept.bind(("", 82)); print(kept.getsockname())'""",
    "signals": "sleep 9 & kill -0 $!; echo $?; kill -9 -1; wait $! 2>&-; echo $?",
}


@pytest.mark.parametrize("has_workspace", [False, True], ids=["alone", "as-the-caller"])
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_output_is_the_same(open_landlock, open_builtin, tmp_path, name, has_workspace):
    workspace = tmp_path if has_workspace else None
    boxes = open_landlock(workspace), open_builtin(workspace=workspace)
    emulated, real = (box.run_command(SCRIPTS[name], timeout=30) for box in boxes)
    assert (emulated.stdout, emulated.stderr) == (real.stdout, real.stderr)
    assert real.stdout
    assert "Traceback" not in real.stderr


def test_learning_follows_a_command_into_the_sandboxs_own_folders(tmp_path):
    (needed := tmp_path / "needed").write_text("x")
    (tmp_path / "work").mkdir()
    script = f"cd /tmp && printf '#!/bin/sh\\ncat {needed}' >s && chmod +x s && /tmp/s"
    learn = ["policy", "learn", "--runtime", "landlock", "--yes", "-o", tmp_path / "learnt.toml"]
    command = [sys.executable, "-m", "fumehood", *learn, "--", "sh", "-c", script]
    done = subprocess.run(command, cwd=tmp_path / "work", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert Policy.load(tmp_path / "learnt.toml").filesystem.read[-1].endswith("/needed")
