import threading

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.agents.plugin.plugin import ProcessPlugin
from fumehood.agents.tools import terminal


def test_a_read_returns_when_input_is_wanted(session):
    session("shell_write", input="read -p 'go? ' a; echo \"<$a>\"\n")
    asked = session("shell_read", timeout_secs=300)
    assert asked.text.endswith("go? \n[state: waiting_for_input]")
    assert session("shell_write", input="y", keys=["enter"]).text.startswith("sent 2 bytes to ")
    assert "<y>\n" in session("shell_read", timeout_secs=10).data["output"]
    assert session("shell_read").text == "[state: idle]"


def test_a_running_command_is_said_to_be(session):
    assert session("shell_write", input="sleep 30\n").data["state"] == "running"
    session("shell_write", keys=["ctrl-c"])
    assert session("shell_read", timeout_secs=10).data["state"] == "idle"


def test_a_guess_is_said_to_be_one():
    reply = terminal.Unread(output="go? ", state="waiting_for_input", state_is_guess=True)
    assert reply.as_text() == "go? \n[state: waiting_for_input, a guess]"


def test_a_wrong_key_types_nothing(session):
    assert "is not a key" in session("shell_write", input="echo x", keys=["entr"]).text
    assert session("shell_read").data["output"] == ""


def test_a_session_outlives_its_plugin(sandbox, checked):
    def call(name, **arguments):
        return checked(ProcessPlugin.with_context(sandbox))(name, **arguments)

    session_id = call("open_shell").data["session_id"]
    call("shell_write", session_id=session_id, input="echo $((6*7))\n")
    assert "42" in call("shell_read", session_id=session_id, timeout_secs=10).text
    assert call("shell_read", session_id=session_id).data["output"] == ""
    assert call("shell_read", session_id="x").text.startswith("session 'x' not found")


def test_an_ended_shell_gives_its_last_words_once(session):
    session("shell_write", input="echo $((6*7)); exit\n")
    last = session("shell_read", timeout_secs=10).data
    assert ("42" in last["output"], last["state"]) == (True, "exited")
    assert session("shell_read").text == "[state: exited]"
    assert "the shell ended" in session("shell_write", input="x").text


def test_long_output_can_be_read_on(call):
    opened = call("open_shell").data
    call("shell_write", session_id=opened["session_id"], input="seq 100000\n")
    read = call("shell_read", session_id=opened["session_id"], timeout_secs=30).data
    assert len(read["output"]) < 16_200
    last_shown = int(read["output"].partition("[...")[0].split()[-1])
    rest = call("read_process_output", pid=opened["pid"], offset=read["output_offset"])
    assert rest.text.startswith(f"{last_shown + 1}\n")


def test_a_program_that_reads_nothing_cannot_hold_a_write(session, monkeypatch):
    monkeypatch.setattr(terminal, "TYPING_SECONDS", 0.5)
    monkeypatch.setattr(terminal, "REACTION_SECONDS", 0.02)
    session("shell_write", input="stty raw -echo; sleep 60\n")
    writes = (session("shell_write", input="€" * 65_000) for _ in range(40))
    assert "not reading its input" in next(write for write in writes if write.is_error).text


def test_the_person_is_asked_in_the_callers_thread(checked):
    asked_in = []
    config = SandboxConfig(runtime="builtin", policy=Policy(commands={"ask": ["echo"]}))

    def on_ask(command, target):
        asked_in.append(threading.current_thread())
        return True

    with SandboxContext(config, on_ask=on_ask) as box:
        call = checked(ProcessPlugin.with_context(box))
        session_id = call("open_shell").data["session_id"]
        assert not call("shell_write", session_id=session_id, input="echo\n").is_error
    assert asked_in == [threading.current_thread()]
