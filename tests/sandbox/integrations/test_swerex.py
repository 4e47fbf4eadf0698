"""SWE-ReX's interface, as SWE-agent uses it."""

import pytest
from swerex import exceptions
from swerex.runtime import abstract as rex

from fumehood import Policy, SandboxConfig
from fumehood.integrations.swerex import FumehoodDeployment
from support.building import BASE, write

pytestmark = pytest.mark.anyio


@pytest.fixture
async def runtime(tmp_path):
    policy = Policy(commands={"deny": ["sync"]})
    deployment = FumehoodDeployment(config=SandboxConfig(workspace=tmp_path, policy=policy))
    await deployment.start()
    await deployment.runtime.create_session(rex.CreateBashSessionRequest())
    yield deployment.runtime
    await deployment.stop()


async def run(runtime, command, **how):
    return await runtime.run_in_session(rex.BashAction(command=command, **how))


async def test_a_session_keeps_its_state_and_tells_failures_apart(runtime):
    await run(runtime, "cd /tmp\nx=1")
    assert (await run(runtime, "echo $x $PWD")).output == "1 /tmp\n"
    assert (await run(runtime, "(exit 3)", check="silent")).exit_code == 3
    with pytest.raises(exceptions.NonZeroExitCodeError, match=r"(?s)^why: .*commands\.deny"):
        await run(runtime, "sync", error_msg="why")
    with pytest.raises(exceptions.BashIncorrectSyntaxError):
        await run(runtime, "if true")
    with pytest.raises(exceptions.SessionDoesNotExistError):
        await run(runtime, "true", session="other")


@pytest.mark.parametrize("command", ["sleep 99", "cat", "sh -c 'trap \"\" INT; read x'"])
async def test_a_session_is_usable_after_a_timeout_and_an_interrupt(runtime, command):
    with pytest.raises(exceptions.CommandTimeoutError):
        await run(runtime, command, timeout=0.3)
    await runtime.run_in_session(rex.BashInterruptAction())
    assert (await run(runtime, "echo on")).output == "on\n"


async def test_an_interactive_program(runtime):
    how = {"is_interactive_command": True, "expect": [">>> "], "timeout": 30}
    await run(runtime, "PYTHON_BASIC_REPL=1 /usr/bin/python3 -q", **how)
    assert (await run(runtime, "print(6 * 7)", **how)).output == "42"
    await run(runtime, "quit()", is_interactive_quit=True, timeout=30)
    assert (await run(runtime, "echo back")).output == "back\n"


async def test_each_deployment_starts_from_one_build(base_image, tmp_path):
    dockerfile = f"FROM {BASE}\nWORKDIR /app\nRUN head -c 9 /dev/urandom | md5sum > made"
    write(tmp_path, {"Dockerfile": dockerfile, "more/file": "sent"})
    seen = set()
    for _ in range(2):
        deployment = FumehoodDeployment(build=tmp_path)
        await deployment.start()
        runtime = deployment.runtime
        await runtime.upload(rex.UploadRequest(source_path=f"{tmp_path}/more", target_path="/up"))
        script = "cat made; cat /up/file >&2; ls left; touch left"
        done = await runtime.execute(
            rex.Command(command=script, shell=True, merge_output_streams=True)
        )
        seen.add(done.stdout)
        assert await deployment.is_alive()
        await deployment.stop()
        assert not await runtime.is_alive()
    assert len(seen) == 1
    assert "sentls: left: No such file" in seen.pop()
