import asyncio
import contextlib
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest
import trio

from fumehood import (
    AsyncSandboxPool,
    Policy,
    PolicyError,
    ProcessRegistry,
    SandboxClosedError,
    SandboxConfig,
    SandboxContext,
    SandboxPool,
    StartError,
    UsageError,
)
from fumehood.holder import sandbox, spares
from fumehood.runtimes.images import library
from fumehood.state.folder import open_store
from fumehood.state.registry import sandboxes
from support import engines, eventually, images
from support.ceilings import ceiling  # noqa: F401 (a fixture)

on_both = pytest.mark.parametrize("where", ["builtin", "docker"], indirect=True)


@pytest.fixture
def where(request):
    if getattr(request, "param", "builtin") == "builtin":
        return {"runtime": "builtin"}
    return engines.settings("docker", "busybox", request)


@pytest.fixture
def open_pool(where, state_dir, request):
    with contextlib.ExitStack() as stack:

        def open_one(policy="baseline", size=1, **settings):
            policy = Policy(**policy) if isinstance(policy, dict) else policy
            config = SandboxConfig(policy=policy, **where | settings)
            return stack.enter_context(SandboxPool(config, size=size))

        yield open_one
    assert rows(state_dir) == [] == list(state_dir.glob("sandboxes/*"))
    if where["runtime"] == "docker":
        assert request.getfixturevalue("docker_engine").leftovers() == []


def rows(state_dir):
    return [row.id for row in sandboxes.select(open_store(state_dir).db)]


def logged(state_dir):
    return map(json.loads, next(state_dir.glob("audit/*.jsonl")).read_text().splitlines())


def waiting(pool):
    pool.fill()
    return pool.aio._spares.ready[0].sandbox


def output(pool, script, *, from_spare, after=lambda: None):
    """What the next sandbox prints, if it is taken `after` something happened to the full pool."""
    spare = waiting(pool)
    after()
    with pool.take() as box:
        assert (box.aio.client.source().served.sandbox is spare) == from_spare
        return box.run_command(script).stdout.strip()


def test_each_caller_gets_a_started_sandbox_that_nobody_used(open_pool):
    pool = open_pool()
    assert pool.ready == 1
    for _ in range(2):
        assert output(pool, "ls /tmp; touch /tmp/used; echo done", from_spare=True) == "done"


def test_more_callers_than_spares_each_get_their_own(open_pool):
    pool = open_pool(size=2)
    with ThreadPoolExecutor(6) as threads:
        boxes = list(threads.map(lambda _: pool.take(), range(6)))
    assert [box.run_command("mkdir /tmp/mine").ok for box in boxes] == [True] * 6
    pool.close()
    for call in (lambda: boxes[0].run_command("true"), pool.take, pool.fill):
        with pytest.raises(SandboxClosedError):
            call()


@pytest.mark.parametrize("run", [lambda main: asyncio.run(main()), trio.run])
def test_the_async_form(run, state_dir):
    async def main():
        async with AsyncSandboxPool(runtime="builtin") as pool, await pool.take() as box:
            return (await box.run_command("echo hi")).stdout

    assert run(main) == "hi\n"
    assert rows(state_dir) == []


def test_the_callers_registry_has_its_processes_and_log_entries(open_pool, state_dir, tmp_path):
    pool, registry = open_pool({"commands": {"ask": ["echo"]}}), ProcessRegistry("mine")
    with pool.take(registry=registry, on_ask=lambda *_: True) as box:
        assert box.run_command("echo hi").stdout == "hi\n"
    assert [info.command for info in registry.list(all=True)] == ["echo hi"]
    events = [entry["event"] for entry in logged(state_dir) if entry["scope"] == "mine"]
    assert (events[0], events[-1]) == ("sandbox_taken", "sandbox_ended")
    with pytest.raises(UsageError, match="pool's state folder"):
        pool.take(registry=ProcessRegistry(state_dir=tmp_path / "other"))


def test_the_log_has_each_take_and_no_end_without_a_start(open_pool, state_dir):
    with open_pool() as pool:
        for box in [pool.take() for _ in range(3)]:  # more than are ready
            box.close()
        pool.take().close()  # the pool closes while the next one starts
    entries = list(logged(state_dir))
    started, taken, ended = (
        sorted(entry["sandbox"] for entry in entries if entry["event"] == f"sandbox_{event}")
        for event in ("started", "taken", "ended")
    )
    assert (started, len(taken)) == (ended, 4)


@pytest.mark.parametrize("argument", ["registry", "scope"])
def test_a_name_is_no_registry(open_pool, argument):
    for call in (open_pool().take, SandboxContext, partial(SandboxContext.connect, "any")):
        with pytest.raises(UsageError, match=f"{argument} must be a Process"):
            call(**{argument: "mine"})


@on_both
def test_close_waits_for_commands_and_writes_but_not_for_removal(open_pool, tmp_path, monkeypatch):
    pool = open_pool(workspace=tmp_path)
    may_remove, tear_down = threading.Event(), sandbox.tear_down
    monkeypatch.setattr(sandbox, "tear_down", lambda it: may_remove.wait(60) and tear_down(it))
    with pool.take() as box:
        held = box.aio.client.source().served.sandbox
        process = box.spawn("echo last > file; echo ready; sleep 600")
        process.wait_for_output("ready")
    is_removed = held.removed
    may_remove.set()
    assert not is_removed
    assert process.wait().reason == "cancelled"
    assert (tmp_path / "file").read_text() == "last\n"


def test_a_restored_sandbox_is_removed_too(open_pool):
    with open_pool().take() as box:
        saved = box.snapshot()
        box.run_command("touch /tmp/later")
        box.restore(saved)
        assert box.run_command("ls /tmp").stdout == ""


def test_a_spare_that_another_program_used_is_not_handed_out(open_pool):
    pool = open_pool()
    intruder = SandboxContext.connect(waiting(pool).id)
    use = lambda: intruder.run_command("touch /tmp/used", check=True)  # noqa: E731
    assert output(pool, "ls /tmp", from_spare=False, after=use) == ""


def test_a_lost_spare_is_replaced(open_pool, monkeypatch):
    monkeypatch.setattr(spares, "_REPLACE_SECONDS", 0)
    others = set(psutil.Process().children(recursive=True))
    pool = open_pool()
    first = waiting(pool)
    for process in set(psutil.Process().children(recursive=True)) - others:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    eventually(lambda: first.removed and pool.ready)
    assert output(pool, "echo alive", from_spare=True) == "alive"


@pytest.mark.parametrize("where", ["docker"], indirect=True)
def test_a_silent_spare_is_not_handed_out(open_pool, docker_engine, monkeypatch):
    monkeypatch.setattr(spares, "ANSWER_SECONDS", 0.2)
    pool = open_pool()
    stop = lambda: docker_engine.api.pause(docker_engine.leftovers()[0])  # noqa: E731
    assert output(pool, "echo alive", from_spare=False, after=stop) == "alive"


def test_a_changed_policy_holds_at_once(open_pool, tmp_path):
    def write(text):
        return lambda: (tmp_path / "policy.toml").write_text(text)

    write('extends = "baseline"')()
    pool = open_pool(tmp_path / "policy.toml")
    assert output(pool, "echo hi", from_spare=True) == "hi"
    assert output(pool, "echo hi", from_spare=False, after=write('commands.deny = ["echo"]')) == ""
    with pytest.raises(PolicyError):
        output(pool, "echo hi", from_spare=False, after=write("no policy"))


def test_a_new_ceiling_holds_at_once(open_pool, ceiling, state_dir):  # noqa: F811
    pool = open_pool()
    assert output(pool, "echo hi", from_spare=False, after=ceiling) == "hi"
    assert output(pool, "echo hi", from_spare=True) == "hi"
    with pytest.raises(PolicyError, match="the ceiling refuses"):
        output(pool, "", from_spare=False, after=lambda: ceiling('limits.memory = "64MiB"'))
    with pytest.raises(PolicyError, match="the ceiling refuses"):
        pool.fill()
    assert [entry["event"] for entry in logged(state_dir)].count("ceiling_refused") == 2


@pytest.mark.parametrize(
    "policy",
    [
        {"environment": {"pass": ["TOKEN"]}},
        {"secrets": {"KEY": {"from_env": "TOKEN", "hosts": ["example.test"]}}},
    ],
)
def test_a_changed_variable_is_seen(open_pool, monkeypatch, policy):
    monkeypatch.setenv("TOKEN", "the first")
    pool = open_pool(policy | {"network": {"allow": ["example.test"]}})
    output(pool, "true", from_spare=True)
    output(pool, "true", from_spare=False, after=lambda: monkeypatch.setenv("TOKEN", "another"))


@on_both
def test_an_overlay_shows_the_workspace_as_it_is_when_handed_out(open_pool, tmp_path):
    (file := tmp_path / "deep" / "file").parent.mkdir()
    file.write_text("old")
    pool = open_pool({"filesystem": {"workspace": "overlay"}}, workspace=tmp_path)
    assert output(pool, "cat deep/file", from_spare=True) == "old"
    edit = lambda: file.write_text("new")  # noqa: E731
    assert output(pool, "cat deep/file", from_spare=False, after=edit) == "new"


@on_both
def test_a_shared_workspace_shows_edits_and_hides_new_secrets(open_pool, tmp_path):
    pool = open_pool({"filesystem": {"hide": ["secret"]}}, workspace=tmp_path)
    edit = lambda: (tmp_path / "file").write_text("new")  # noqa: E731
    assert output(pool, "cat file", from_spare=True, after=edit) == "new"
    edit = lambda: (tmp_path / "secret").write_text("seen")  # noqa: E731
    assert output(pool, "cat secret", from_spare=False, after=edit) == ""


def test_a_workspace_that_was_made_anew_is_seen(open_pool, tmp_path):
    def make_anew():
        folder.rename(tmp_path / "old")
        (folder / "new").mkdir(parents=True)

    (folder := tmp_path / "project").mkdir()
    assert output(open_pool(workspace=folder), "ls", from_spare=False, after=make_anew) == "new"


def test_tracked_changes_count_from_the_handing_out(open_pool, tmp_path):
    pool = open_pool(workspace=tmp_path, track_changes=True)
    output(pool, "true", from_spare=True)
    output(pool, "true", from_spare=False, after=(tmp_path / "file").touch)


@on_both
def test_a_name_that_moves_to_another_image_is_seen(open_pool, where, tmp_path, state_dir, request):
    def publish():
        (root / "version").write_text(next(versions))
        if where["runtime"] == "docker":
            request.getfixturevalue("docker_engine").import_folder(root, name)
        else:
            library.import_path(str(root), name, state_dir)

    name, versions = "localhost/test-moving:1", iter("12")
    root = shutil.copytree(images.root_folder("busybox"), tmp_path / "root", symlinks=True)
    publish()
    pool = open_pool(image=name)
    assert output(pool, "cat /version", from_spare=True) == "1"
    assert output(pool, "cat /version", from_spare=False, after=publish) == "2"


def test_a_name_that_moves_to_another_snapshot_is_seen(open_pool):
    def save(text):
        with SandboxContext(runtime="builtin") as box:
            box.files.write("/tmp/version", text)
            box.snapshot("prepared", replace=True)

    save("1")
    pool = open_pool(snapshot="prepared")
    assert output(pool, "cat /tmp/version", from_spare=True) == "1"
    assert output(pool, "cat /tmp/version", from_spare=False, after=lambda: save("2")) == "2"


def test_a_start_that_fails_is_raised_and_tried_again(state_dir, tmp_path):
    pool = SandboxPool(SandboxConfig(runtime="builtin", workspace=tmp_path / "later"))
    for call in (pool.fill, pool.take):
        with pytest.raises(StartError, match="does not exist"):
            call()
    (tmp_path / "later").mkdir()
    with pool:
        assert pool.ready == 2


@pytest.mark.parametrize(
    ("settings", "arguments", "named"),
    [
        ({}, {"size": 0}, "size"),
        ({}, {"size": 257}, "size"),
        ({"fresh_per_command": True}, {}, "fresh_per_command"),
        ({"runtime": "kubernetes", "image": "python:3"}, {}, "by its digest"),
        ({}, {"runtime": type("Own", (), {"name": "own"})()}, "runtime 'own'"),
    ],
)
def test_what_is_refused(settings, arguments, named):
    with pytest.raises(UsageError, match=named):
        SandboxPool(SandboxConfig(**settings), **arguments)


def test_a_forgotten_pool_lasts_as_long_as_its_sandboxes(state_dir):
    box = SandboxPool(runtime="builtin").take()
    gc.collect()
    assert box.run_command("true").ok
    del box
    eventually(lambda: gc.collect() >= 0 and not rows(state_dir))


PROGRAM = """
import sys
from fumehood import SandboxPool
pool = SandboxPool(size=1)
box = pool.take()
if sys.argv[1] == "killed":
    pool.fill()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("end", ["killed", "exits while it refills"])
def test_nothing_is_left_of_a_program_that_never_closes(request, docker_engine, state_dir, end):
    image = engines.settings("docker", "busybox", request)["image"]
    variables = os.environ | {"FUMEHOOD_RUNTIME": "docker", "FUMEHOOD_IMAGE": image}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PROGRAM, end], env=variables, **pipes) as program:
        assert program.stdout.readline() == b"ready\n"
        assert docker_engine.leftovers()
        if end == "killed":
            program.send_signal(signal.SIGKILL)
    eventually(lambda: not docker_engine.leftovers())
    assert end == "killed" or rows(state_dir) == []
