"""Real clients through the proxy. They are slow, and the runtime makes no difference to them."""

import hashlib
import io
import json
import subprocess
import tarfile
import zipfile

import pytest

from fumehood.base.results import Blocked

PYTHON = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
FETCH = "fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))"
NODE = "u = process.argv[1]; require(u.split(':')[0]).get(u, r => r.pipe(process.stdout))"
FETCHERS = {
    "curl": "curl -fsS {url}/hello",
    "socks": 'curl -fsS -x "socks5h://${{ALL_PROXY#*//}}" {url}/hello',
    "python": f'python3 -c "{PYTHON}" {{url}}/hello',
    "node-fetch": f'node -e "{FETCH}" {{url}}/hello',
    "node-http": f'node -e "{NODE}" {{url}}/hello',
    "git": "git clone -q {url}/repo/.git r && cat r/hello",
    "pip": "python3 -m pip -q --disable-pip-version-check install --retries 0 --no-cache-dir "
    "-t p -i {url}/simple --trusted-host {insecure} hello && cat p/hello.py",
    "npm": "npm install --no-audit --no-update-notifier --fetch-retries 0 --cache c "
    "--prefix . --registry {url}/npm hello >&2 && cat node_modules/hello/index.js",
}


def publish(folder, url):
    """A repository, a wheel and an npm package, each holding the word hello."""
    script = (
        "git init -q repo && cd repo && echo hello > hello && git add hello && "
        "git -c user.name=t -c user.email=t@example.invalid commit -qm x && git update-server-info"
    )
    subprocess.run(script, shell=True, cwd=folder, check=True)

    (folder / "simple/hello").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/hello/hello-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("hello.py", "hello\n")
        wheel.writestr(
            "hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1"
        )
        wheel.writestr("hello-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("hello-1.dist-info/RECORD", "")

    package = {"name": "hello", "version": "1.0.0"}
    with tarfile.open(folder / "hello.tgz", "w:gz") as archive:
        for name, text in {"package.json": json.dumps(package), "index.js": "hello\n"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    digest = hashlib.sha1((folder / "hello.tgz").read_bytes()).hexdigest()
    package["dist"] = {"tarball": f"{url}/hello.tgz", "shasum": digest}
    index = {"name": "hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}
    (folder / "npm").mkdir()
    (folder / "npm/hello").write_text(json.dumps(index))


def fetch(box, client, server, name):
    insecure = "nothing.test" if server.context else name
    command = FETCHERS[client].format(url=server.url("", name), insecure=insecure)
    return box.run_command(f'cd "$(mktemp -d)" && {command}', timeout=60)


@pytest.mark.parametrize("scheme", ["plain", "secure"])
@pytest.mark.parametrize("client", FETCHERS)
def test_a_client_reaches_a_listed_host_and_no_other(open_builtin, web, client, scheme):
    server, box = getattr(web, scheme), open_builtin(web.trusting())
    publish(web.folder, server.url(""))
    refused = fetch(box, client, server, "other.test")
    assert (refused.reason, refused.ok, server.connections) == ("exited", False, 0)
    assert list(refused.blocked) == [Blocked("host", f"other.test:{server.port}", "network.allow")]
    allowed = fetch(box, client, server, "good.test")
    assert (allowed.stdout, list(allowed.blocked)) == ("hello\n", []), allowed.stderr


@pytest.mark.parametrize("client", FETCHERS)
def test_a_client_trusts_the_sandboxs_own_authority(open_builtin, web, client, monkeypatch):
    monkeypatch.setenv("REAL", "the-real-value")
    box = open_builtin(web.policy(secrets={"T": {"from_env": "REAL", "hosts": ["good.test:*"]}}))
    publish(web.folder, web.secure.url(""))
    result = fetch(box, client, web.secure, "good.test")
    assert result.stdout == "hello\n", result.stderr


@pytest.mark.parametrize("client", ["curl", "python", "node-fetch", "node-http"])
def test_a_client_still_verifies(open_builtin, web, client):
    result = fetch(open_builtin(web.policy()), client, web.secure, "good.test")
    assert (result.ok, web.secure.requests) == (False, [])
    assert "certificate" in result.stderr


def test_the_sandboxs_own_localhost_stays_direct(open_builtin, web):
    script = """
    const server = require('http').createServer((_, answer) => answer.end('own')).listen(8000);
    const curl = require('util').promisify(require('child_process').exec);
    Promise.all([fetch('http://localhost:8000').then(r => r.text()), curl('curl localhost:8000')])
      .then(([text, { stdout }]) => { console.log(text, stdout); process.exit() });
    """
    result = open_builtin(web.policy()).run_command(["node", "-e", script])
    assert (result.stdout, list(result.blocked)) == ("own own\n", [])


def test_node_moves_a_large_body_both_ways(open_builtin, web):
    (web.folder / "big").write_bytes(content := bytes(range(256)) * 20_000)
    script = """
    fetch(process.argv[1]).then(r => r.arrayBuffer())
      .then(body => fetch(process.argv[1], { method: 'POST', body }))
      .then(r => r.text()).then(console.log)
    """
    box = open_builtin(web.trusting())
    for server in (web.plain, web.secure):
        result = box.run_command(["node", "-e", script, server.url("/big")], timeout=60)
        assert result.stdout.strip() == hashlib.sha256(content).hexdigest(), result.stderr
