"""Sandboxes whose root is an image, on each local runtime."""

import os
import shutil
import stat
import tarfile
from dataclasses import replace

import pytest

from fumehood import SandboxConfig, SandboxContext, StartError, UsageError
from fumehood.runtimes.images import library
from fumehood.runtimes.select import LOCAL_RUNTIMES
from support.containers import make_spec, new_site, running
from support.images import root_folder
from support.packing import busybox_layer, layer, link, saved, stored_layers

AS_ROOT = {"user": "root", "filesystem": {"root": "overlay"}}
each_runtime = pytest.mark.parametrize("runtime", LOCAL_RUNTIMES)


def opened(runtime, image, policy=None, **settings):
    policy = {"enforcement": {"optional": ["limits.processes"]}, **(policy or {})}
    config = SandboxConfig(runtime=runtime, image=str(image), policy=policy, **settings)
    return SandboxContext(config)


def archive(folder, *entries, **settings):
    return saved(folder / "image.tar", [busybox_layer(), layer(*entries)], **settings)


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    return archive(
        folder,
        ("app/file", b"hi"),
        ("open", {"type": tarfile.DIRTYPE, "mode": 0o777}),
        Env=["PATH=/opt/x:/bin", "A=b=c"],
        WorkingDir="/app",
    )


@each_runtime
def test_variables_working_folder_and_account(runtime, app, tmp_path):
    with opened(runtime, app) as box:
        script = "echo ${PATH%%:*} $A $PWD $(cat file) $(whoami) $(id -gn) $(id -u nobody)"
        expected = "/opt/x b=c /app hi sandbox sandbox 65534\n"
        assert box.run_command(script).stdout == box.open_shell().run(script).stdout == expected
        assert box.run_command("touch ~/.t").ok
        assert "Read-only" in box.run_command("touch /open/file").stderr
    with opened(runtime, app, workspace=tmp_path) as box:
        assert box.run_command("pwd").stdout == f"{tmp_path}\n"


@pytest.mark.parametrize(
    ("folder", "listing"),
    [("/workspace", "own\n"), ("/new/one", ""), ("/tmp/new", ""), ("/link", "own\n")],
)
def test_any_working_folder(tmp_path, folder, listing):
    entries = ("workspace/own", b""), ("link", link("/workspace"))
    with opened("builtin", archive(tmp_path, *entries, WorkingDir=folder)) as box:
        result = box.run_command("ls")
        assert (result.ok, result.stdout) == (True, listing)


@each_runtime
@pytest.mark.filterwarnings("ignore:runsc does not enforce limits.processes")
def test_root_may_change_the_image_and_nothing_stays(runtime, app):
    change = "echo new >> file && mv /app /moved && rm /bin/ls && chown 5:5 /moved && id -un"
    for _ in range(2):
        with opened(runtime, app, AS_ROOT) as box:
            assert box.run_command("cat file; ls").stdout == "hifile\n"
            assert box.run_command(change).stdout == "root\n"


def test_a_debian_package_installs_with_the_network_off():
    script = """set -e; mkdir -p p/DEBIAN p/usr/bin; cp /bin/echo p/usr/bin/say
        printf 'Package: say\\nVersion: 1\\nArchitecture: all\\n' > p/DEBIAN/control
        { dpkg-deb -b p say.deb; dpkg -i say.deb; useradd new; } >&2; say $(id -un new)"""
    with opened("builtin", root_folder("debian"), AS_ROOT) as box:
        result = box.run_command(script)
        assert result.stdout == "new\n", result.stderr
    assert not (root_folder("debian") / "usr/bin/say").exists()


@each_runtime
def test_an_image_with_no_shell_and_no_accounts(runtime):
    with opened(runtime, root_folder("noshell")) as box:
        assert box.run_command(["id", "-un"]).stdout == "sandbox\n"
        with pytest.raises(UsageError, match="has a shell"):
            box.run_command("true")


@each_runtime
def test_nothing_of_an_image_redirects_a_mount(runtime, tmp_path):
    outside, work = tmp_path / "outside", tmp_path / "work"
    for folder in (outside, work):
        folder.mkdir()
    (outside / "passwd").write_text("host's secret")
    names = {"proc", "sys", "dev", "tmp", "var", "home", "etc", ".fumehood", work.parts[1]}
    image = archive(tmp_path, *((name, link(str(outside))) for name in names))
    with opened(runtime, image, workspace=work) as box:
        script = "touch made /tmp/a /var/tmp/b ~/c && cat /proc/self/comm /etc/passwd 2>/dev/null"
        said = box.run_command(script).stdout
    assert said.startswith("cat\n")
    assert "secret" not in said
    assert (os.listdir(outside), os.listdir(work)) == (["passwd"], ["made"])


def test_the_launcher_is_not_copied_through_a_link(tmp_path):
    (tmp_path / "mine").write_text("mine")
    image = archive(tmp_path, (".fumehood/launcher", link(str(tmp_path / "mine"))))
    with opened("runsc", image) as box:
        assert box.run_command("true").ok
    assert (tmp_path / "mine").read_text() == "mine"


@each_runtime
def test_a_device_in_a_root_folder_is_not_the_hosts(runtime, tmp_path):
    root = shutil.copytree(root_folder("busybox"), tmp_path / "root", symlinks=True)
    os.mknod(root / "zero", stat.S_IFCHR | 0o666, os.stat("/dev/zero").st_rdev)
    with (root / "zero").open("rb") as device:
        assert device.read(1) == b"\0"
    with opened(runtime, root) as box:
        assert box.run_command("echo ran; head -c 1 /zero").stdout == "ran\n"


def test_removal_spares_a_running_sandbox_and_the_digest_is_known(app, tmp_path):
    entry = library.import_path(app, "localhost/app", tmp_path)
    with running("builtin", replace(make_spec(), root="localhost/app"), new_site(tmp_path)) as box:
        assert box.container.image_digest == entry.digest
        library.remove("localhost/app", tmp_path)
        assert box.sh("cat /app/file") == "hi"
    assert stored_layers(tmp_path) == []
    with running("builtin", make_spec(), new_site(tmp_path)) as box:
        assert box.container.image_digest is None


def test_a_missing_archive_is_called_missing(tmp_path):
    with pytest.raises(StartError, match="there is no such file or folder"):
        library.acquire(f"{tmp_path}/none.tar", tmp_path / "state")


def test_a_working_folder_that_is_a_loop(tmp_path):
    image = archive(tmp_path, ("loop", link("loop")), WorkingDir="/loop")
    with (
        pytest.raises(StartError, match="WorkingDir, '/loop', leads"),
        opened("builtin", image) as box,
    ):
        box.start()
