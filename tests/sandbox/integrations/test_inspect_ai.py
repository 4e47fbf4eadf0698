"""Inspect's own checks, and a real evaluation with its mock model."""

import subprocess
import sys

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from fumehood import AsyncSandboxContext, Policy, SandboxConfig, UsageError
from fumehood.integrations.inspect_ai import FumehoodSandboxEnvironment
from support import packing
from support.building import BASE, write
from support.images import root_folder

pytestmark = pytest.mark.anyio

TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash

def reply(messages, tools, tool_choice, config):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", messages[-1].text)
    else:
        command = "cat note.txt >>seen; echo $(cat seen) $(whoami) $(ls -d {hidden} 2>&- | wc -l)"
        output = ModelOutput.for_tool_call("mockllm", "bash", {{"command": command}})
    output.usage = ModelUsage()  # or the mock counts tokens, and downloads a tokenizer
    return output

@task
def notes():
    return Task(
        [Sample("Read.", target=f"{{n}} sandbox 0", files={{"note.txt": n}}) for n in ("ab", "cd")],
        solver=[use_tools(bash()), generate()],
        scorer=includes(),
        model=get_model("mockllm/model", custom_outputs=reply),
        sandbox=("fumehood", "restricted"),
    )
"""


def environment(**policy):
    config = SandboxConfig(runtime="builtin", policy=Policy(**policy))
    return FumehoodSandboxEnvironment(AsyncSandboxContext(config))


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The checks need `adduser`, and a user whom a file's mode can stop."""
    folder = tmp_path_factory.mktemp("image")
    layer = subprocess.check_output(["tar", "-C", root_folder("debian"), "-c", "."])
    archive = packing.saved(folder / "image.tar", [layer], User="nobody")
    program = [sys.executable, "-m", "fumehood", "image", "import"]
    subprocess.run([*program, archive, "localhost/checks"], check=True)
    return "localhost/checks"


@pytest.fixture
async def sandbox_env(image):
    config = SandboxConfig(runtime="builtin", policy="container", image=image)
    async with AsyncSandboxContext(config) as box:
        yield FumehoodSandboxEnvironment(box)


async def test_the_checks_for_leftovers_can_see_processes(sandbox_env):
    process = await sandbox_env.box.spawn("echo up; sleep 77; :")
    await process.wait_for_output("up")
    assert "sleep 77" in (await sandbox_env.exec(["ps", "aux"])).stdout


async def test_a_policy_of_one_user_allows_no_other():
    made = environment()
    async with made.box:
        assert (await made.exec(["whoami"], user="sandbox")).stdout == "sandbox\n"
        with pytest.raises(SandboxUserUnsupportedError, match="use the preset container"):
            await made.exec(["whoami"], user="root")


async def test_the_root_has_an_owner_that_the_text_editor_trusts():
    made = environment()
    async with made.box:
        assert (await made.exec(["stat", "-c", "%U", "/"])).stdout in ("root\n", "sandbox\n")


async def test_a_scripts_own_126_is_a_result(sandbox_env):
    assert (await sandbox_env.exec(["sh", "-c", "/etc/passwd"])).returncode == 126


async def test_cut_output_and_a_closed_sandbox_raise():
    made = environment(limits={"output": "64KiB"})
    async with made.box:
        assert (await made.exec(["seq", "3"])).stdout == "1\n2\n3\n"
        with pytest.raises(OutputLimitExceededError, match=r"limits\.output"):
            await made.exec(["seq", "100000"])
    with pytest.raises(SandboxUnavailableError):
        await made.exec(["true"])


async def test_a_container_for_each_command_is_refused():
    with pytest.raises(UsageError, match="fresh_per_command"):
        await FumehoodSandboxEnvironment.sample_init("t", SandboxConfig(fresh_per_command=True), {})


def test_a_config_can_be_a_key_and_survives_the_log():
    config = SandboxConfig(policy=Policy(limits={"memory": "1GiB"}), keep_for="unlimited")
    spec = SandboxEnvironmentSpec("fumehood", config)
    assert {spec} == {SandboxEnvironmentSpec.model_validate_json(spec.model_dump_json())}


def test_inspect_eval_gives_each_sample_a_sandbox(tmp_path, monkeypatch):
    (tmp_path / "notes.py").write_text(TASK.format(hidden=tmp_path / "notes.py"))
    monkeypatch.setenv("FUMEHOOD_RUNTIME", "builtin")
    for name in ("XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    inspect = [sys.executable, "-m", "inspect_ai._cli.main"]
    subprocess.run([*inspect, "eval", "notes.py", "--display", "none"], cwd=tmp_path, check=True)
    [path] = (tmp_path / "logs").glob("*.eval")
    log = read_eval_log(path)
    assert log.status == "success", log.error
    assert [s.output.completion.strip() for s in log.samples] == ["ab sandbox 0", "cd sandbox 0"]
    assert log.results.scores[0].metrics["accuracy"].value == 1


async def test_a_timeout_above_the_ceiling_is_lowered_and_told(caplog):
    config = SandboxConfig(runtime="builtin", policy=Policy(limits={"timeout": "1s"}))
    async with AsyncSandboxContext(config) as box:
        environment = FumehoodSandboxEnvironment(box)
        assert (await environment.exec(["true"], timeout=300)).success
        assert "300 s was lowered to 1 s" in caplog.text
        with pytest.raises(TimeoutError, match=r"limits\.max_timeout"):
            await environment.exec(["sleep", "30"], timeout=300)


DECLARED_TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import ComposeConfig, sandbox
from fumehood import SandboxConfig

@solver
def look():
    async def solve(state, generate):
        for name, script in {scripts}.items():
            state.metadata[name or "main"] = (await sandbox(name).exec(["sh", "-c", script])).stdout
        state.metadata["shell"] = (await sandbox().connection()).command
        return state
    return solve

@task
def declared():
    samples = [Sample("x", metadata={{"who": who}}, files={{"given": who}}) for who in "ab"]
    return Task(samples, solver=look(), sandbox={sandbox})
"""
DOCKERFILE = f"FROM {BASE}\nWORKDIR /app\nRUN echo built > made"
COMPOSE = f"""
services:
  server:
    image: {BASE}
    command: sh -c 'echo ${{SAMPLE_METADATA_WHO}} > /tmp/index.html; exec httpd -f -h /tmp'
    healthcheck: {{test: wget -qO- localhost}}
    ports: ["18081:80"]
  client: {{build: ., x-default: true, command: tail -f /dev/null}}
"""


def evaluated(tmp_path, files, sandbox, scripts):
    """Each sample's metadata, from a run that starts in another folder."""
    task = DECLARED_TASK.format(sandbox=sandbox, scripts=scripts)
    write(tmp_path / "task", {"task.py": task, **files})
    command = [sys.executable, "-m", "inspect_ai._cli.main", "eval", "task/task.py"]
    options = ["--model", "mockllm/model", "--display", "none", "--log-dir", "logs"]
    subprocess.run([*command, *options], cwd=tmp_path, check=True)
    log = read_eval_log(str(next((tmp_path / "logs").iterdir())))
    assert log.status == "success", log.error
    return [sample.metadata for sample in log.samples]


@pytest.mark.parametrize(
    ("name", "sandbox"),
    [
        ("Dockerfile", '"fumehood"'),
        ("Dockerfile", '("fumehood", "container")'),
        ("Dockerfile", '("fumehood", SandboxConfig(runtime="builtin"))'),
        ("other.Dockerfile", '("fumehood", "other.Dockerfile")'),
        ("Dockerfile", '("fumehood", ComposeConfig(services={"default": {"build": "."}}))'),
    ],
)
def test_a_dockerfile_is_used_whether_named_or_beside_the_task(base_image, tmp_path, name, sandbox):
    seen = evaluated(tmp_path, {name: DOCKERFILE}, sandbox, {None: "pwd; cat made given"})
    assert [each["main"] for each in seen] == ["/app\nbuilt\na", "/app\nbuilt\nb"]


def test_each_sample_gets_the_services_of_a_compose_file(base_image, tmp_path):
    files = {"Dockerfile": DOCKERFILE, "compose.yaml": COMPOSE}
    scripts = {None: "cat made; wget -qO- server", "server": "cat /tmp/index.html"}
    seen = evaluated(tmp_path, files, '"fumehood"', scripts)
    assert [(each["main"], each["server"]) for each in seen] == [
        ("built\na\n", "a\n"),
        ("built\nb\n", "b\n"),
    ]
    assert seen[0]["shell"].startswith("fumehood shell ")
