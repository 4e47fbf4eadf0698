"""Questions about hosts, from a real container to `on_ask` and back."""

import asyncio
import contextlib
import gc
import json
import queue
import threading
import time

import pytest
import trio

from fumehood import AsyncSandboxContext, Policy, PolicyError, SandboxConfig, SandboxContext
from fumehood.capabilities.network import questions
from support.web import ADDRESS

NETWORK = {"allow": [f"{ADDRESS}:*"], "ask": ["*:*"]}


class Person:
    """An `on_ask` that gives `reply` at once or, with none, what the test puts in `replies`."""

    def __init__(self, *reply):
        self.reply, self.asked = reply, []
        self.questions, self.replies = queue.Queue(), queue.Queue()

    def __call__(self, command, target):
        self.asked.append((command, target))
        self.questions.put(target)
        return self.reply[0] if self.reply else self.replies.get(timeout=60)

    def question(self):
        return self.questions.get(timeout=30)


@pytest.fixture
def config(tmp_path):
    def make(network=NETWORK, limits=None, **settings):
        policy = Policy(network=network, limits=limits or {})
        state = tmp_path / "state"
        return SandboxConfig(policy=policy, runtime="builtin", state_dir=state, **settings)

    return make


@pytest.fixture
def sandbox(config):
    with contextlib.ExitStack() as stack:
        yield lambda on_ask, **how: stack.enter_context(
            SandboxContext(config(**how), on_ask=on_ask)
        )


@pytest.fixture
def get(web):
    return f"curl -fsS {web.plain.url()}"


def logged(box, event, *keys):
    entries = (json.loads(line) for _, line in box.registry.store.audit_log.lines())
    return [tuple(entry[key] for key in keys) for entry in entries if entry["event"] == event]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(
    ("reply", "answer", "times"),
    [(True, "sandbox", 1), ("once", "once", 2), (False, "no", 2), ("no", "no", 2)],
)
def test_one_answer_serves_a_commands_connections(sandbox, web, get, reply, answer, times):
    box = sandbox(person := Person(reply))
    script = f"for i in 1 2 3 4; do {get} & done; wait; {get}"
    for _ in range(2):
        assert box.run_command(script).stdout == "hello\n" * 5 * (answer != "no")
    assert person.asked == [(script, f"good.test:{web.plain.port}")] * times
    assert logged(box, "asked", "host", "port") == [("good.test", web.plain.port)] * times
    assert logged(box, "answered", "answer", "cause") == [(answer, "answer")] * times
    assert bool(web.lookups) == (answer != "no")


def test_once_ends_with_a_shells_step_and_with_time(sandbox, get, monkeypatch):
    shell = sandbox(person := Person("once")).open_shell()
    assert shell.run(f"{get} && {get}").ok
    assert shell.run(get).ok
    assert [command for command, _ in person.asked] == [f"{get} && {get}", get]
    monkeypatch.setattr(questions, "BRIEF_SECONDS", 0)
    assert shell.run(f"{get} && {get}").ok
    assert len(person.asked) == 4


def test_a_question_names_all_that_runs_and_comes_while_the_caller_is_elsewhere(sandbox, get):
    box = sandbox(person := Person(True))
    box.spawn(["sleep", "60"])
    process = box.spawn(get)
    person.question()
    assert process.wait().stdout == "hello\n"
    assert person.asked[0][0] == f"sleep 60 & {get}"


def test_with_no_network_ask_a_callback_opens_nothing(sandbox, get):
    threads = set(threading.enumerate())
    box = sandbox(person := Person(True), network={"allow": NETWORK["allow"]})
    assert not box.run_command(get).ok
    assert not person.asked
    assert not [t for t in set(threading.enumerate()) - threads if t.name == "fumehood-ask"]
    assert "network.ask" not in box.enforcement


@pytest.mark.parametrize("on_ask", [None, Person(None), Person("n"), lambda *_: 1 / 0])
def test_without_an_answer_the_refusal_is_immediate(sandbox, web, get, on_ask):
    box = sandbox(on_ask)
    result = box.run_command(f"curl -sS {web.plain.url()}", timeout=20)
    assert "is under network.ask" in result.stdout
    assert logged(box, "answered", "cause") == [("nobody",)] * bool(on_ask)


def test_silence_is_no_also_for_the_queue_and_a_late_answer_opens_nothing(
    sandbox, web, get, monkeypatch
):
    monkeypatch.setattr(questions, "ANSWER_SECONDS", 0.5)
    box = sandbox(person := Person())
    result = box.run_command(
        f"curl -fsSZ --parallel-immediate 'http://h[1-5].test/' {web.plain.url()}"
    )
    assert len(result.blocked) == 6
    assert logged(box, "answered", "answer", "cause") == [("no", "silence")]
    late = person.question()
    eventually(lambda: not late.is_open)
    person.replies.put(True)
    person.replies.put(False)
    assert not box.run_command(f"curl -fsS http://{late}/").ok
    assert not web.lookups


def test_a_command_cannot_flood_the_person(sandbox):
    box = sandbox(person := Person(False))
    assert len(box.run_command("curl -fs 'http://h[1-40].test/'").blocked) == 40
    assert len(person.asked) == questions.MAX_REFUSALS
    assert logged(box, "asking_paused", "refusals") == [(questions.MAX_REFUSALS,)]
    box.run_command("curl -fs http://next.test/")
    assert person.asked[-1][1] == "next.test:80"


@pytest.mark.parametrize("in_shell", [False, True])
@pytest.mark.parametrize("max_timeout", [60, 1.5])
def test_the_clock_stops_while_a_person_thinks_up_to_max_timeout(
    sandbox, web, get, in_shell, max_timeout
):
    def think(command, target):
        time.sleep(2.5)
        return True

    box = sandbox(think, limits={"timeout": 1.5, "max_timeout": max_timeout})
    result = (box.open_shell().run if in_shell else box.run_command)(get)
    assert result.reason == ("exited" if max_timeout == 60 else "timeout")
    waited_for = [b.target for b in result.blocked if b.setting == "network.ask"]
    assert waited_for == [f"good.test:{web.plain.port}"] * result.timed_out


def test_the_clock_runs_again_after_the_answer(sandbox, get):
    box = sandbox(lambda *_: time.sleep(0.6) or True)
    result = box.run_command(f"{get}; sleep 60", timeout=1.5)
    assert (result.reason, result.stdout) == ("timeout", "hello\n")


@pytest.mark.parametrize("library", [asyncio, trio])
def test_an_async_callback_runs_on_the_callers_loop_until_the_question_closes(config, get, library):
    async def main():
        began, cancelled, threads = library.Event(), library.Event(), []

        async def on_ask(command, target):
            threads.append(threading.current_thread())
            await library.sleep(0)
            if command == get:
                return True
            try:
                began.set()
                await library.sleep(100)
            finally:
                cancelled.set()

        async with AsyncSandboxContext(config(), on_ask=on_ask) as box:
            process = await box.spawn("curl http://slow.test/")
            await began.wait()
            await process.kill()
            await cancelled.wait()
            assert (await box.run_command(get)).stdout == "hello\n"
            assert logged(box, "answered", "cause") == [("withdrawn",), ("answer",)]
        assert threads == [threading.current_thread()] * 2

    asyncio.run(main()) if library is asyncio else trio.run(main)


def test_questions_outlive_a_restore_and_reach_fresh_containers(sandbox, get):
    box = sandbox(person := Person("once"))
    box.restore(box.snapshot())
    assert box.run_command(get).ok
    fresh = sandbox(person, fresh_per_command=True)
    assert [fresh.run_command(get).ok for _ in range(2)] == [True, True]
    assert len(person.asked) == 3


def test_a_pin_covers_the_ask_entries_and_lets_them_be_answered(sandbox, config, get):
    pin = config().policy.digest
    assert sandbox(Person(True), expect_policy=pin).run_command(get).ok
    wider = NETWORK | {"ask": ["*:*", "10.0.0.0/8:*"]}
    with pytest.raises(PolicyError, match=pin):
        sandbox(Person(True), network=wider, expect_policy=pin).start()


def test_programs_that_attach_are_asked_until_they_leave(config, web):
    settings = config(network={"ask": [f"{ADDRESS}:*"]})
    get = f"curl -fsS {web.plain.url(name=ADDRESS)}"

    def attach(person):
        return SandboxContext.connect("dev", state_dir=settings.state_dir, on_ask=person)

    owner = SandboxContext.create("dev", settings)
    try:
        assert not owner.run_command(get).ok
        slow, quick = Person(), Person()
        with attach(slow), attach(quick), attach(Person(None)):
            process = owner.spawn(get)
            unanswered = slow.question()
            quick.replies.put("once")
            assert process.wait().stdout == "hello\n"
            eventually(lambda: not unanswered.is_open)
            slow.replies.put(True)  # too late
        dropped = attach(person := Person())
        process = owner.spawn(get, timeout=60)
        person.question()
        del dropped
        gc.collect()
        assert process.wait(30).exit_code == 22
        person.replies.put(True)
        assert logged(owner, "answered", "answer", "cause") == [
            ("once", "answer"),
            ("no", "nobody"),
        ]
    finally:
        owner.remove()


def test_a_listener_does_not_keep_a_sandbox_from_idling(config):
    settings = config()
    owner = SandboxContext.create("dev", settings, idle_timeout=1.5)
    try:
        with SandboxContext.connect("dev", state_dir=settings.state_dir, on_ask=Person(True)):
            eventually(lambda: logged(owner, "sandbox_ended", "cause") == [("idle",)])
    finally:
        owner.remove()
