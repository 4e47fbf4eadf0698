"""A mirror for each package manager, on the host's loopback. Every package holds the word hello."""

import asyncio
import contextlib
import hashlib
import io
import json
import subprocess
import tarfile
import threading
import zipfile

import asyncssh

from support.web import ADDRESS

POM = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
PARENT = "<groupId>g</groupId><artifactId>hello</artifactId><version>1</version>"


def publish(folder, url):
    script = (
        "git init -q repo && cd repo && echo hello > hello && git add hello && "
        "git -c user.name=t -c user.email=t@example.invalid commit -qm x && git update-server-info"
    )
    subprocess.run(script, shell=True, cwd=folder, check=True)
    files = {**_wheel(), **_npm(url), **_crate(url), **_go_module(), **_pom(), **_deb()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def _zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def _tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def _wheel():
    files = {
        "hello.py": "hello\n",
        "hello-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: hello\nVersion: 1",
        "hello-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true",
        "hello-1.dist-info/RECORD": "",
    }
    return {"simple/hello/hello-1-py3-none-any.whl": _zip(files)}


def _npm(url):
    package = {"name": "hello", "version": "1.0.0"}
    packed = _tar({"package/package.json": json.dumps(package), "package/index.js": "hello\n"})
    package["dist"] = {"tarball": f"{url}/hello.tgz", "shasum": hashlib.sha1(packed).hexdigest()}
    index = {"name": "hello", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}}
    return {"hello.tgz": packed, "npm/hello": json.dumps(index)}


def _crate(url):
    manifest = '[package]\nname = "hello"\nversion = "1.0.0"\n'
    packed = _tar({"hello-1.0.0/Cargo.toml": manifest, "hello-1.0.0/src/lib.rs": "hello\n"})
    entry = {"name": "hello", "vers": "1.0.0", "deps": [], "features": {}, "yanked": False}
    return {
        "cargo/config.json": json.dumps({"dl": f"{url}/crates"}),
        "cargo/he/ll/hello": json.dumps(entry | {"cksum": hashlib.sha256(packed).hexdigest()}),
        "crates/hello/1.0.0/download": packed,
    }


def _go_module():
    at, module = "go/example.test/hello/@v/v1.0.0", "module example.test/hello\n"
    files = {"go.mod": module, "hello": "hello\n"}
    return {
        f"{at}.info": json.dumps({"Version": "v1.0.0"}),
        f"{at}.mod": module,
        f"{at}.zip": _zip({f"example.test/hello@v1.0.0/{k}": v for k, v in files.items()}),
    }


def _pom():
    pom = POM.format(f"{PARENT}<packaging>pom</packaging><!--\nhello\n-->")
    at = "maven/g/hello/1/hello-1.pom"
    return {at: pom, f"{at}.sha1": hashlib.sha1(pom.encode()).hexdigest()}


def _deb():
    """apt checks only the size and the sum of what it downloads."""
    digest = hashlib.sha256(content := b"hello\n").hexdigest()
    fields = f"Filename: ./hello.deb\nSize: {len(content)}\nSHA256: {digest}\n"
    return {
        "apt/Packages": f"Package: hello\nVersion: 1\nArchitecture: all\n{fields}",
        "apt/hello.deb": content,
    }


@contextlib.contextmanager
def git_over_ssh(repository):
    """Yield the port of an SSH server that asks for no login, and serves one repository."""

    class Anyone(asyncssh.SSHServer):
        def begin_auth(self, username):
            return False

    async def pump(source, sink):
        while data := await source.read(1 << 16):
            sink.write(data)

    async def upload(session):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        git = await asyncio.create_subprocess_exec("git", "upload-pack", repository, **pipes)
        feeding = asyncio.ensure_future(pump(session.stdin, git.stdin))
        await pump(git.stdout, session.stdout)
        feeding.cancel()
        session.exit(await git.wait())

    async def listen():
        key = asyncssh.generate_private_key("ssh-ed25519")
        how = {"server_host_keys": [key], "process_factory": upload, "encoding": None}
        return await asyncssh.create_server(Anyone, ADDRESS, 0, **how)

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        server = loop.run_until_complete(listen())
        (thread := threading.Thread(target=loop.run_forever)).start()
        try:
            yield server.get_port()
        finally:
            loop.call_soon_threadsafe(server.close)
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
