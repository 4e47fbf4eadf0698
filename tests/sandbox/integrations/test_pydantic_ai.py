"""Pydantic AI's own suite, and what it leaves out."""

import asyncio

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.models.test import TestModel
from pydantic_ai.workspaces import WorkspaceOutputLimitError, WorkspaceRef
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite

from fumehood import Policy, PolicyError, SandboxConfig, UsageError
from fumehood.integrations.pydantic_ai import FumehoodWorkspace, FumehoodWorkspaceBackend

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def config():
    return SandboxConfig(runtime="builtin", policy=Policy(limits={"output": "1MiB"}))


@pytest.fixture(scope="module")
async def new_backend(config):
    made = []

    def new(ref=None):
        made.append(FumehoodWorkspaceBackend(config, ref=ref, idle_timeout=120))
        return made[-1]

    yield new
    for backend in made:
        await backend.destroy()


@pytest.fixture(scope="module")
def shared(new_backend):
    return new_backend()


class TestConformance(WorkspaceBackendSuite):
    @pytest.fixture
    def backend(self, shared):
        return shared

    @pytest.fixture
    def fresh_backend(self, new_backend):
        return new_backend

    @pytest.fixture
    def attach_backend(self, new_backend):
        return new_backend

    @pytest.fixture
    def destroy_environment(self, new_backend):
        return lambda backend: new_backend(backend.ref).destroy()


async def test_an_agent_comes_back_to_its_sandbox(config, new_backend):
    agent = Agent(TestModel(), capabilities=[FumehoodWorkspace(config, idle_timeout=120)])
    seen = []

    @agent.tool
    async def count(ctx: RunContext) -> str:
        seen.append((await ctx.workspace.run("echo >>n; wc -l <n", shell=True)).stdout)
        new_backend(ctx.workspace.ref)  # so that it is destroyed
        return seen[-1]

    first = await agent.run("Count.")
    await agent.run("Again.", workspace=first.workspace.ref)
    assert seen == ["1\n", "2\n"]


async def test_cut_output_raises(shared):
    with pytest.raises(WorkspaceOutputLimitError) as caught:
        await shared.run(["seq", "400000"])
    assert caught.value.stdout.startswith("1\n2\n")


async def test_a_link_does_not_hide_the_working_folder_from_remove(shared):
    home = await shared.working_dir()
    await shared.run(["ln", "-s", "/", "/tmp/top"])
    with pytest.raises(ValueError, match="working folder"):
        await shared.remove(f"/tmp/top{home}")
    await shared.remove("/tmp/top/")
    assert not await shared.exists("/tmp/top")
    assert await shared.exists(home)


async def test_a_cancelled_first_use_keeps_the_ref(new_backend):
    backend = new_backend()
    task = asyncio.create_task(backend.working_dir())
    while not backend._lock.locked():
        await asyncio.sleep(0.001)
    task.cancel()
    while backend._lock.locked():
        await asyncio.sleep(0.01)
    assert task.cancelled()
    assert (await new_backend(backend.ref).run(["true"])).exit_code == 0


def test_a_ref_cannot_name_a_sandbox_made_elsewhere():
    ref = WorkspaceRef(provider="fumehood", id="dev")
    assert FumehoodWorkspace().get_workspace(None, ref=ref) is None
    with pytest.raises(UsageError, match="not made by this backend"):
        FumehoodWorkspaceBackend(ref=ref)


async def test_a_timeout_above_the_ceiling_is_refused():
    config = SandboxConfig(runtime="builtin", policy=Policy(limits={"timeout": "5s"}))
    backend = FumehoodWorkspaceBackend(config, idle_timeout=120)
    try:
        assert (await backend.run(["true"], timeout=5)).exit_code == 0
        with pytest.raises(PolicyError, match=r"limits\.max_timeout"):
            await backend.run(["true"], timeout=6)
    finally:
        await backend.destroy()


async def test_commands_and_files_act_as_the_backends_user():
    config = SandboxConfig(runtime="builtin", policy="container")
    backend = FumehoodWorkspaceBackend(config, user="nobody")
    try:
        assert (await backend.run(["whoami"])).stdout == "nobody\n"
        with pytest.raises(PermissionError):
            await backend.write_bytes("/etc/new", b"")
    finally:
        await backend.destroy()
