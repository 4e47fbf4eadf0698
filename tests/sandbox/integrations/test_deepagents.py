"""LangChain's own suite, and what it leaves out."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_tests.integration_tests import SandboxIntegrationTests

from fumehood import Policy, SandboxConfig, SandboxContext, UsageError
from fumehood.integrations.deepagents import FumehoodSandbox

pytestmark = pytest.mark.anyio


class TestStandardSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls):
        with SandboxContext(SandboxConfig(runtime="builtin")) as box:
            yield FumehoodSandbox(box)


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


def test_an_agent_works_in_the_sandbox(open_builtin):
    box = open_builtin()
    call = {"name": "execute", "args": {"command": "whoami | tee who"}, "id": "1"}
    model = ScriptedModel(messages=iter([AIMessage("", tool_calls=[call]), AIMessage("done")]))
    agent = create_deep_agent(model=model, backend=FumehoodSandbox(box))
    messages = agent.invoke({"messages": "Who are you?"})["messages"]
    assert messages[-2].content.startswith("sandbox\n")
    assert box.files.read_text("who") == "sandbox\n"


def test_the_model_is_told_why_a_command_failed(open_builtin):
    backend = FumehoodSandbox(open_builtin({"commands": {"deny": ["touch"]}}))
    late = backend.execute("printf out; printf err >&2; sleep 60", timeout=1)
    assert late.exit_code == 124
    assert late.output == "out\nerr\nfumehood: the command ran out of time, and was killed\n"
    assert "commands.deny" in backend.execute("touch x").output
    assert "NUL" in FumehoodSandbox(open_builtin()).execute("echo \0").output
    assert backend.execute("echo ok", timeout=0).output == "ok\n"


def test_one_bad_file_does_not_stop_the_rest(open_builtin):
    backend = FumehoodSandbox(open_builtin())
    answers = backend.upload_files([(path, b"x") for path in ("/usr/x", "/a\0", "/tmp", "/tmp/x")])
    assert [a.error for a in answers] == ["permission_denied", "invalid_path", "is_directory", None]


async def test_cancelling_kills_the_command(open_builtin):
    box = open_builtin()
    task = asyncio.create_task(FumehoodSandbox(box).aexecute("sleep 60"))
    while not box.processes():
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait([task])
    assert [info.status for info in box.processes(all=True)] == ["cancelled"]


def test_what_cannot_work_is_refused(open_builtin):
    with pytest.raises(UsageError, match="takes a SandboxContext"):
        FumehoodSandbox(SandboxConfig())
    with pytest.raises(UsageError, match="fresh_per_command"):
        FumehoodSandbox(open_builtin(fresh_per_command=True))


def test_a_timeout_above_the_ceiling_is_told_to_the_model():
    config = SandboxConfig(runtime="builtin", policy=Policy(limits={"timeout": "5s"}))
    with SandboxContext(config) as box:
        refused = FumehoodSandbox(box).execute("echo ran", timeout=6)
        assert FumehoodSandbox(box).execute("echo ran").output == "ran\n"
    assert refused.exit_code == 126
    assert "limits.max_timeout" in refused.output


def test_commands_and_files_act_as_the_backends_user(open_builtin):
    backend = FumehoodSandbox(open_builtin("container"), user="nobody")
    assert backend.execute("whoami").output == "nobody\n"
    assert backend.upload_files([("/etc/new", b"")])[0].error == "permission_denied"
