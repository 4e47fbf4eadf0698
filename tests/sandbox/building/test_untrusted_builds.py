"""A Dockerfile gets no more than a command would."""

import hashlib
import json

import pytest

from fumehood import BuildError, Policy, SandboxConfig
from fumehood.building.policy import container_settings, with_public_hosts
from fumehood.policies.host_changes import ChangedHosts
from fumehood.policies.hosts import Destination
from support.building import contents, output_of, write
from support.programs import fumehood
from support.web import ADDRESS


def allowing(web):
    return Policy(extends="container", **web.policy())


@pytest.mark.parametrize("step", ["RUN wget -qO /got {}", "ADD {} /got"])
@pytest.mark.parametrize("host", ["good.test", ADDRESS])
def test_the_host_is_reached_only_by_the_policys_leave(build, web, step, host):
    (web.folder / "file").write_text("served")
    step = step.format(web.plain.url("/file", host))
    for policy in (None, "container"):
        with pytest.raises(BuildError, match="line 3"):
            build(step, policy=policy)
    assert web.plain.connections == 0
    assert output_of(build(step, policy=allowing(web)), "cat /got") == "served"
    with pytest.raises(BuildError):  # and what was built with leave is not served without it
        build(step)


def test_a_build_that_is_asked_for_by_name_may_look_up_any_name():
    def verdict(settings, host):
        hosts = ChangedHosts(settings.policy.network.allow, settings.host_changes)
        return hosts.verdict(Destination(host, 443))

    usual = container_settings(SandboxConfig())
    assert not verdict(usual, "example.com")
    assert verdict(with_public_hosts(usual), "example.com")
    assert not verdict(with_public_hosts(usual), "10.0.0.1")


def test_add_fetches_anew_and_checks_the_sum(build, web):
    url, policy = web.plain.url("/file"), allowing(web)
    for text in ("one", "two"):
        (web.folder / "file").write_text(text)
        assert output_of(build(f"ADD {url} /d/", policy=policy), "cat /d/file") == text
    step = f"ADD --checksum=sha256:{hashlib.sha256(b'two').hexdigest()} {url} /f"
    build(step, policy=policy)
    (web.folder / "file").write_text("three")
    with pytest.raises(BuildError, match="checksum"):
        build(step, policy=policy)


def test_a_step_with_no_network_has_none(build, web):
    fetch = f"wget -qO- {web.plain.url()}"
    build(f"RUN {fetch}", policy=allowing(web))
    with pytest.raises(BuildError, match="exited with 1"):
        build(f"RUN --network=none {fetch}", policy=allowing(web))


def test_command_rules_bind_a_step_and_each_is_in_the_log(build, tmp_path):
    image = build(f"RUN touch /{tmp_path.name}")
    with pytest.raises(BuildError, match="denied"):
        build(f"RUN touch /{tmp_path.name}", policy=Policy(commands={"deny": ["touch"]}))
    entries = list(map(json.loads, fumehood("log", "--json").stdout.splitlines()))
    own = [each["event"] for each in entries if f"touch /{tmp_path.name}" in str(each)]
    assert own[:2] == ["command_started", "denied"]
    assert image.digest in [e["image_digest"] for e in entries if e["event"] == "image_built"]


@pytest.mark.parametrize(
    "step",
    [
        "COPY ../outside /got",
        "COPY absolute /got",
        "COPY relative /got",
        "COPY up/outside /got",
        "RUN --mount=type=bind,source=../outside,target=/m cp /m /got",
        "RUN --mount=type=bind,target=/m cat /m/absolute",
    ],
)
def test_the_context_cannot_be_left(build, tmp_path, step):
    context = write(tmp_path, {"outside": "private", "context/inside": "public"}) / "context"
    links = {"absolute": tmp_path / "outside", "relative": "../outside", "up": "..", "ok": "inside"}
    for name, target in links.items():
        (context / name).symlink_to(target)
    with pytest.raises(BuildError):
        build(step)
    assert output_of(build("COPY ok /got"), "cat /got") == "public"


def test_a_cache_mount_is_kept_for_its_own_project_and_is_in_no_layer(build):
    step = "RUN --mount=type=cache,id=same,target=/c echo {} >> /c/log; cp /c/log /seen"
    build(step.format("a"))
    assert output_of(build(step.format("b")), "cat /seen; ls /c/log || true") == "a\nb\n"
    assert output_of(build(step.format("c"), folder="other"), "cat /seen") == "c\n"


def test_no_secret_or_proxy_setting_is_left_in_the_image(build, web, tmp_path):
    secrets = {"key": "correct horse"}
    mount = "RUN --mount=type=secret,id=key --mount=type=secret,id=key,env=KEY"
    step = f'{mount} wget -q {web.plain.url()} -O /got; test "$KEY" = "$(cat /run/secrets/key)"'
    image = build(f"{step} && echo ${{#KEY}} > /length", secrets=secrets, policy=allowing(web))
    for name, each in (("built", image), ("base", build(""))):
        fumehood("image", "save", each, "-o", tmp_path / name)
    (config, files), (_, base) = contents(tmp_path / "built"), contents(tmp_path / "base")
    assert {path for path, _ in files.items() - base.items()} == {"/got", "/length"}
    assert files["/length"][-1] == b"13\n"
    assert [each.partition("=")[0] for each in config["config"]["Env"]] == ["PATH", "TEST"]
    assert b"correct horse" not in (tmp_path / "built").read_bytes()
    with pytest.raises(BuildError, match="left the secret 'key' in /copy"):
        build(f"{mount} cp /run/secrets/key /copy", secrets=secrets)
