"""Any image runs as it is."""

import socket

import pytest

from fumehood import ComposeError, ComposeProject, SandboxConfig, StartError
from fumehood.base.settings.config import settings_of
from fumehood.base.settings.prepare import prepare
from fumehood.runtimes import select
from fumehood.runtimes.adapter import DEFAULT_IMAGE, Site
from support import images

only_docker = pytest.mark.parametrize("target", ["docker"])


def test_an_image_with_no_shell_runs_argv_commands(open_box, engine):
    box = open_box(image=engine.image("noshell"))
    assert box.run_command(["cat"], stdin="a b").stdout == "a b"
    assert box.run_command(["sleep", "600"], timeout=0.2).reason == "timeout"
    assert box.run_command(["sh"]).exit_code == 127
    box.files.write("f", "kept")
    assert box.run_command(["cat", "f"]).stdout == "kept"


def test_its_variables_and_folder_apply_and_the_rest_of_its_config_does_not(open_box, engine):
    changes = ["ENV A=image", "ENV B=image", "WORKDIR /etc", "USER 65534", "VOLUME /data"]
    changes += ['ENTRYPOINT ["false"]', 'CMD ["x"]']
    engine.import_folder(images.root_folder("busybox"), "localhost/configured:1", changes)
    policy = {"environment": {"set": {"B": "policy"}}, "limits": {"scratch": "16MiB"}}
    box = open_box(policy, image="localhost/configured:1")
    assert box.run_command("echo $A $B $PWD; whoami").stdout == "image policy /etc\nsandbox\n"
    assert "nobody" in box.files.read_text("/etc/passwd")
    filled = box.run_command("dd if=/dev/zero of=/data/f bs=1M count=24")
    assert [each.setting for each in filled.blocked] == ["limits.scratch"]


def test_a_working_folder_of_slash_counts_as_none(open_box, engine):
    engine.import_folder(images.root_folder("busybox"), "localhost/slash:1", ["WORKDIR /"])
    box = open_box(image="localhost/slash:1")
    assert box.run_command("touch f && pwd").stdout == "/workspace\n"


@only_docker
def test_the_default_image_is_named(open_box, engine, caplog):
    engine.api.tag(engine.image("busybox"), *DEFAULT_IMAGE.split(":"))
    box = open_box(image=None)
    assert box.run_command("busybox true").ok
    assert DEFAULT_IMAGE in box.enforcement["filesystem.root"].detail
    assert DEFAULT_IMAGE in caplog.text


@only_docker
def test_a_missing_image_is_pulled(open_box, engine, docker_services, tmp_path):
    name, digests = "127.0.0.1:5000/pulled", []

    def push():
        events = engine.api.push(name, "1", stream=True, decode=True)
        digests.extend(event["aux"]["Digest"] for event in events if "aux" in event)
        return digests

    engine.api.tag(engine.image("noshell"), name, "1")
    docker_services.wait_until_responsive(push, timeout=60, pause=0.2)
    engine.api.remove_image(f"{name}:1")
    box = open_box(image=f"{name}:1")
    assert box.run_command(["echo", "pulled"]).stdout == "pulled\n"
    container, _ = select.start(
        "docker", prepare(settings_of(box.config)).spec, Site(tmp_path, "ab")
    )
    container.destroy()
    assert container.image_digest == digests[0]
    with pytest.raises(StartError, match=r"has no image .*:2, and cannot pull it: .*manifest"):
        open_box(image=f"{name}:2").start()


@only_docker
@pytest.mark.parametrize("name", ["/", "a/../../info", "a b", "a?b"])
def test_what_is_not_a_name_never_reaches_the_engine(open_box, name):
    with pytest.raises(StartError, match="takes an image by name"):
        open_box(image=name).start()


@only_docker
def test_a_compose_file_cannot_make_the_engine_pull_from_loopback(
    engine, target_settings, tmp_path
):
    config = SandboxConfig(runtime=target_settings["runtime"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        image = f"127.0.0.1:{listener.getsockname()[1]}/app:1"
        file = tmp_path / "compose.yaml"
        file.write_text(f"services: {{a: {{image: '{image}', command: sleep 600}}}}")
        with pytest.raises(ComposeError, match="--allow-host"), ComposeProject(file, config=config):
            pass
        engine.import_folder(images.root_folder("busybox"), image, [])
        with ComposeProject(file, config=config) as project:
            assert project["a"].run_command("true").ok
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
