"""What an allowed connection costs with no proxy setting, beside one through the proxy."""

import contextlib
import functools
import ipaddress
import tempfile
from pathlib import Path

from racing import race

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.capabilities.network import dialer
from support.web import ADDRESS, Handler, serving

REQUESTS = 100
# Each request looks the name up and connects anew, as a client with no pool does.
CLIENT = """if True:
    import http.client, os, sys
    how, port = sys.argv[1], int(sys.argv[2])
    for line in sys.stdin:
        for _ in range(int(line)):
            client = http.client.HTTPConnection("good.test", port)
            if how == "proxy":
                client = http.client.HTTPConnection(os.environ["http_proxy"][7:])
                client.set_tunnel("good.test", port)
            client.request("GET", "/hello")
            assert client.getresponse().read() == b"hello\\n"
            client.close()
        print("done")
"""


def run(folder: Path) -> None:
    dialer.resolve = lambda name: [ipaddress.ip_address(ADDRESS)]
    with open(folder / "large", "wb") as large:
        large.truncate(256 << 20)
    policy = Policy(network={"allow": ["good.test:*", f"{ADDRESS}:*"]})
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(serving(functools.partial(Handler, directory=folder)))
        places = {"no workspace": None, "a workspace": tempfile.mkdtemp(dir=folder)}
        for title, workspace in places.items():
            config = SandboxConfig(policy=policy, runtime="builtin", workspace=workspace)
            _connections(stack.enter_context(SandboxContext(config)), server, title)


def _connections(box: SandboxContext, server, place: str) -> None:
    def curl(path: str, *options: str):
        command = ["curl", "-fsSo/dev/null", *options, server.url(path)]
        return lambda: box.run_command(command, check=True)

    def in_one_process(how: str):
        shell = box.open_shell()
        box.files.write("/tmp/client.py", CLIENT)
        shell.write(f"python3 /tmp/client.py {how} {server.port}\n")

        def work():
            shell.write(f"{REQUESTS}\n")
            assert shell.expect("done")

        return work

    ways = {"proxy": ["--proxytunnel"], "no proxy setting": ["--noproxy", "*"]}
    for title, work, runs in (
        ("One `curl`", lambda way: curl("/hello", *ways[way]), 300),
        (f"{REQUESTS} connections", lambda way: in_one_process(way.split()[0]), 30),
        ("256 MiB", lambda way: curl("/large", *ways[way]), 10),
    ):
        race(f"{title}, {place}", {way: (work(way), runs) for way in ways})
