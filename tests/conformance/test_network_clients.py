"""Real clients through the proxy. They are slow, and the runtime makes no difference to them."""

import hashlib

import pytest
import uv

from fumehood.base.results import Blocked
from support.mirror import PARENT, POM, git_over_ssh, publish

PYTHON = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode(), end='')"
FETCH = "fetch(process.argv[1]).then(r => r.text()).then(t => process.stdout.write(t))"
NODE = "u = process.argv[1]; require(u.split(':')[0]).get(u, r => r.pipe(process.stdout))"
CARGO = (
    'cargo init -q --vcs none --name p && echo \'hello = {{version = "1", registry = "m"}}\' '
    ">> Cargo.toml && CARGO_NET_RETRY=0 CARGO_REGISTRIES_M_INDEX=sparse+{url}/cargo/ cargo fetch "
    "&& tar -xOf ~/.cargo/registry/cache/*/hello-1.0.0.crate hello-1.0.0/src/lib.rs"
)
GO = (
    "GOPROXY={url}/go GONOSUMDB=example.test GOPATH=$PWD/g go mod download "
    "example.test/hello@v1.0.0 && cat g/pkg/mod/example.test/hello@v1.0.0/hello"
)
CHILD = POM.format(
    f"<parent>{PARENT}</parent><artifactId>child</artifactId><packaging>pom</packaging>"
    "<repositories><repository><id>central</id><url>{url}/maven</url></repository></repositories>"
)
# The global settings are replaced, because the machine's may block HTTP or name a mirror.
MAVEN = (
    f"echo '{CHILD}' > pom.xml && echo '<settings/>' > s.xml && mvn -B -q -gs s.xml "
    "-Dmaven.repo.local=m validate >&2 && grep -x hello m/g/hello/1/hello-1.pom"
)
APT = (
    "mkdir -p lists/partial && touch status && echo 'deb [trusted=yes] {url}/apt ./' > s.list && "
    "set -- -qq -o Dir::State=$PWD -o Dir::State::status=status -o Dir::Cache=$PWD "
    "-o Dir::Etc::sourcelist=$PWD/s.list -o Dir::Etc::sourceparts=- -o Acquire::Retries=0 && "
    'apt-get "$@" update >&2 && apt-get "$@" download hello >&2 && cat hello*.deb'
)
UV = uv.find_uv_bin()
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
    "uv": f"UV_HTTP_RETRIES=0 {UV} -q pip install -t p -i {{url}}/simple hello && cat p/hello.py",
    "cargo": CARGO,
    "go": GO,
    "mvn": MAVEN,
    "apt": APT,
    "wget": "wget -qO- -t1 {url}/hello",
}
USE_NO_PROXY = ("node-fetch", "node-http", "mvn")
SHOWING_UV = {"filesystem": {"read": [UV]}}


def fetch(box, client, server, name):
    insecure = "nothing.test" if server.context else name
    command = FETCHERS[client].format(url=server.url("", name), insecure=insecure)
    return box.run_command(f'cd "$(mktemp -d)" && {command}', timeout=60)


@pytest.mark.parametrize("scheme", ["plain", "secure"])
@pytest.mark.parametrize("client", FETCHERS)
def test_a_client_reaches_a_listed_host_and_no_other(open_builtin, web, client, scheme):
    server, box = getattr(web, scheme), open_builtin(web.policy(**SHOWING_UV))
    publish(web.folder, server.url(""))
    refused = fetch(box, client, server, "other.test")
    assert (refused.reason, refused.ok, server.connections) == ("exited", False, 0)
    target = "other.test" if client in USE_NO_PROXY else f"other.test:{server.port}"
    assert refused.blocked[0] == Blocked("host", target, "network.allow")
    assert all(each.target.startswith("/etc/apt/") for each in refused.blocked[1:])
    allowed = fetch(box, client, server, "good.test")
    assert (allowed.stdout, list(allowed.blocked)) == ("hello\n", []), allowed.stderr
    assert set(web.lookups) == {"good.test"}


def test_git_over_ssh(open_builtin, web):
    box = open_builtin(web.policy())
    publish(web.folder, "")
    with git_over_ssh(web.folder / "repo") as port:
        clone = (
            "cd /tmp && GIT_SSH_COMMAND='ssh -o StrictHostKeyChecking=no' "
            f"git clone -q ssh://git@{{}}:{port}/repo r && cat r/hello"
        )
        refused = box.run_command(clone.format("other.test"))
        allowed = box.run_command(clone.format("good.test"))
    assert list(refused.blocked) == [Blocked("host", "other.test", "network.allow")]
    assert (allowed.stdout, web.lookups) == ("hello\n", ["good.test"]), allowed.stderr


@pytest.mark.parametrize("client", FETCHERS)
def test_a_client_trusts_the_sandboxs_own_authority(open_builtin, web, client, monkeypatch):
    monkeypatch.setenv("REAL", "the-real-value")
    secrets = {"T": {"from_env": "REAL", "hosts": ["good.test:*"]}}
    box = open_builtin(web.policy(secrets=secrets, **SHOWING_UV))
    publish(web.folder, web.secure.url(""))
    result = fetch(box, client, web.secure, "good.test")
    assert result.stdout == "hello\n", result.stderr


@pytest.mark.parametrize("client", ["curl", "python", "node-fetch", "node-http"])
def test_a_client_still_verifies(open_builtin, web, client, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    result = fetch(open_builtin(web.policy()), client, web.secure, "good.test")
    assert (result.ok, web.secure.requests) == (False, [])
    assert "certificate" in result.stderr


def test_only_certificates_come_from_the_hosts_bundle(open_builtin, web, monkeypatch, tmp_path):
    key = web.certificate.with_name("key.pem").read_text()
    (tmp_path / "both").write_text(key + web.certificate.read_text(), newline="\r\n")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "both"))
    box = open_builtin(web.policy(environment={"set": {"PIP_CERT": "/own"}}))
    result = box.run_command(f'curl -fsS {web.secure.url()}; echo $PIP_CERT; cat "$SSL_CERT_FILE"')
    assert result.stdout.startswith("hello\n/own\n-----BEGIN CERTIFICATE")
    assert "PRIVATE" not in result.stdout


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
