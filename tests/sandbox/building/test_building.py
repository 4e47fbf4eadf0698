"""The cache, the refusals, and files as editors save them."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import BuildError, abuild_image, build_image
from support import eventually
from support.building import BASE, output_of, write
from support.images import root_folder
from support.programs import fumehood, reported

RANDOM = "head -c 8 /dev/urandom | md5sum"


def test_a_step_is_run_again_only_if_what_it_depends_on_has_changed(build, tmp_path):
    steps = f"ARG A=1\nCOPY in /in\nRUN {RANDOM} > /made"
    first = build(steps, {"in/f": "one"})
    assert (first.steps, first.cached_steps) == (2, 0)
    os.utime(path := tmp_path / "context/in/f", (5, 5))
    again = build(steps, {"unused": "x"})
    assert (again.cached_steps, again.digest) == (2, first.digest)

    path.write_text("two")  # of the same size, and then with the same time
    os.utime(path, (5, 5))
    changed = build(steps)
    assert output_of(changed, "cat /in/f") == "two"
    path.chmod(0o600)
    others = [
        changed,
        build(steps),
        build(steps, build_args={"A": "2"}),
        build(steps, no_cache=True),
    ]
    assert len({output_of(image, "cat /made") for image in (first, *others)}) == 5
    assert build(steps).digest == others[-1].digest  # and not what no_cache was to replace


def test_a_new_base_under_the_same_name_is_not_served_old_steps(build, tmp_path):
    write(tmp_path / "top", {"Dockerfile": "FROM localhost/moving:1\nRUN cp /version /seen"})
    for version in "12":
        build(f"RUN echo {version} > /version", tag="localhost/moving:1")
        assert output_of(build_image(tmp_path / "top"), "cat /seen") == f"{version}\n"


def test_builds_that_run_at_once_share_each_step(base_image, tmp_path):
    write(tmp_path, {"Dockerfile": f"FROM {BASE}\nRUN sleep 0.2; {RANDOM} > /{tmp_path.name}"})
    with ThreadPoolExecutor(4) as pool:
        images = list(pool.map(build_image, [tmp_path] * 4))
    assert len({image.digest for image in images}) == 1
    assert sorted(image.cached_steps for image in images) == [0, 1, 1, 1]


def test_a_failed_step_shows_its_output_as_text_and_keeps_those_before(build):
    with pytest.raises(BuildError, match=r"line 4: RUN: .* exited with 3\n  \| red") as failure:
        build("RUN touch /a\nRUN printf '\\033[31mred\\033]0;x\\007'; exit 3")
    assert "\033" not in str(failure.value)
    assert build("RUN touch /a").cached_steps == 1


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("RUN --security=insecure true", "--security is not supported"),
        ("RUN --network=host true", "--network can only be"),
        ("RUN --mount=type=ssh true", "type=ssh is not supported"),
        ("RUN --mount=type=secret,id=k,required true", "requires the secret 'k'"),
        ("COPY missing /", "missing is not in the context"),
        ("ADD git@example.com:a/b.git /", "git repository is not supported"),
        ("COPY --from=/etc passwd /", "neither a stage nor an image"),
        ("FROM --platform=linux/s390x scratch\nCOPY --from=0 /a /", "not this machine's"),
        ("RUNN true", 'Did you mean "run"'),
    ],
)
def test_what_is_refused_is_named_with_its_line_before_anything_runs(build, line, named):
    seen = []
    with pytest.raises(BuildError, match=f"Dockerfile, line 4: .*{re.escape(named)}"):
        build(f"RUN touch /a\n{line}", on_output=seen.append)
    assert seen == []


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\\\n", "\\  \n").rstrip().encode(),
    ],
)
def test_a_dockerfile_as_an_editor_saves_it_gives_the_same_image(base_image, tmp_path, saved):
    steps = "RUN echo \u00e9 \\\n  b > /a\nRUN <<E\necho c > /c\nE\nCOPY . /all\nENV A=b\n"
    files = {"Dockerfile": f"FROM {BASE}\n{steps}", ".dockerignore": "Dockerfile\n.d*\nsecret\n"}
    clean = build_image(write(tmp_path, files | {"secret": "x", "kept": "y"}))
    odd = build_image(write(tmp_path, {name: saved(text) for name, text in files.items()}))
    script = "cat /a /c; ls -A /all; echo $A"
    assert output_of(odd, script) == output_of(clean, script) == "\u00e9 b\nc\nkept\nb\n"


def test_port_ranges_and_folders_are_written_out_as_by_docker(build):
    image = build("EXPOSE 8000-8001\nWORKDIR /srv/../app")
    (config,) = (
        each["config"]["config"] for each in reported("image", "ls") if each["name"] == image
    )
    assert (list(config["ExposedPorts"]), config["WorkingDir"]) == (
        ["8000/tcp", "8001/tcp"],
        "/app",
    )


def test_cancelling_ends_the_step(base_image, tmp_path):
    write(tmp_path, {"Dockerfile": f"FROM {BASE}\nRUN echo began; sleep 987"})
    seen = []

    def sleepers():
        return [each for each in reported("ps") if "sleep 987" in str(each["command"])]

    async def cancelled():
        task = asyncio.create_task(abuild_image(tmp_path, on_output=seen.append))
        await asyncio.to_thread(eventually, lambda: any(c.data == b"began\n" for c in seen))
        assert sleepers()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancelled())
    assert not sleepers()


def test_the_command_shows_steps_checks_and_prunes(state_dir, tmp_path):
    assert fumehood("image", "import", root_folder("busybox"), BASE).returncode == 0
    steps = "ARG WHO\nRUN --mount=type=cache,target=/c printf '[9/9] \\033[2J%s' $WHO; touch /a"
    write(tmp_path, {"Dockerfile": f"FROM {BASE}\n{steps}"})
    assert reported("image", "build", "--check", tmp_path) == {"images": [BASE]}
    assert reported("ps", "--all") == []
    done = fumehood(
        "image",
        "build",
        "-t",
        "localhost/app",
        "-t",
        "localhost/b",
        "--build-arg",
        "WHO=you",
        tmp_path,
    )
    assert done.stdout.startswith("localhost/app:latest sha256:")
    assert done.stderr.endswith("touch /a\n  | [9/9] you\n")
    assert reported("image", "prune")["removed"] == 2
    assert output_of("localhost/app", "ls /a") == output_of("localhost/b", "ls /a") == "/a\n"
    assert reported("image", "build", "--build-arg", "WHO=you", tmp_path)["cached_steps"] == 0
