"""A built image, and a project of them, run on every runtime."""

import pytest

from fumehood import ComposeProject, SandboxConfig
from support.building import BASE, base_image, build, output_of, write  # noqa: F401
from support.programs import fumehood

STEPS = 'RUN echo made > /f && chown 7:8 /f && rm /bin/vi\nENV A=b\nCMD stat -c "%u:%g $A" /f'
not_in_a_cluster = pytest.mark.not_on("kubernetes", reason="it gets its images from a registry")


@not_in_a_cluster
def test_a_built_image_is_simply_usable(build, target_settings):  # noqa: F811
    image, runtime = build(STEPS), target_settings["runtime"]
    assert output_of(image, "cat /f; echo $A; ls /bin/vi || true", runtime=runtime) == "made\nb\n"


@not_in_a_cluster
def test_services_reach_each_other_by_name(base_image, target_settings, tmp_path):  # noqa: F811
    text = f"""
        x-server: &server
          build: {{dockerfile_inline: "FROM {BASE}"}}
          command: sh -c 'echo $$WHO > /tmp/index.html; exec httpd -f -p $$PORT -h /tmp'
          healthcheck: {{test: "wget -Y off -qO- 127.0.0.1:$$PORT"}}
        services:
          one: {{<<: *server, environment: [WHO=first, PORT=81], expose: [81]}}
          two: {{<<: *server, environment: [WHO=second, PORT=82], expose: [82]}}
    """
    config = SandboxConfig(runtime=target_settings["runtime"])
    with ComposeProject(write(tmp_path, {"compose.yaml": text}), config=config) as project:
        assert project["one"].run_command("wget -qO- two:82").stdout == "second\n"
        assert project["two"].run_command("wget -Y off -qO- one:81").stdout == "first\n"


@pytest.mark.not_on("docker", "podman", "remote", "kubernetes", reason="it mounts no volume")
def test_a_volume_has_true_owners_for_each_user(base_image, target_settings, tmp_path):  # noqa: F811
    dockerfile = f"FROM {BASE}\nRUN mkdir -m 700 /v && echo seed > /v/f && chown -R 7:8 /v"
    text = """
        x-common: &common {build: ., volumes: ["v:/v", "./Dockerfile:/v/inner:ro"]}
        services: {owner: {<<: *common, user: "7:8"}, root: *common}
        volumes: {v: {}}
    """
    folder = write(tmp_path, {"compose.yaml": text, "Dockerfile": dockerfile})
    with ComposeProject(
        folder, config=SandboxConfig(runtime=target_settings["runtime"])
    ) as project:
        project["owner"].run_command("cp /v/f /v/made", check=True)
        seen = project["root"].run_command("stat -c %u:%g /v/f /v/made; head -c 4 /v/inner")
        assert seen.stdout == "7:8\n7:8\nFROM", seen.stderr
        assert not project["root"].run_command("cat /v/f", user="9:9").ok


@pytest.mark.parametrize("kind", ["docker", "podman"])
def test_an_engine_loads_and_runs_a_saved_image(build, kind, request, tmp_path):  # noqa: F811
    api = request.getfixturevalue(f"{kind}_engine").api
    fumehood("image", "save", build(STEPS, tag="localhost/saved:1"), "-o", tmp_path / "image.tar")
    with open(tmp_path / "image.tar", "rb") as archive:
        assert "error" not in str(list(api.load_image(archive) or ()))
    limits = [{"Name": name, "Soft": 1024, "Hard": 1024} for name in ("nofile", "nproc")]
    host = api.create_host_config(network_mode="none", ulimits=limits)
    made = api.create_container("localhost/saved:1", host_config=host)
    api.start(made)
    assert (api.wait(made)["StatusCode"], api.logs(made)) == (0, b"7:8 b\n")
    api.remove_container(made)
