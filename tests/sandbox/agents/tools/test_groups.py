def test_run_answer_view_and_close(session):
    asked = session("shell_run", command="read -p 'go? ' a; echo $a; (exit 4)")
    assert (asked.is_error, asked.data["reason"]) == (False, "waiting_for_input")
    done = session("shell_send", input="y\n").data
    assert (done["output"], done["exit_code"]) == ("y\n", 4)
    assert "go? y" in session("shell_screen").text
    assert not session("shell_signal").is_error
    session("shell_close")
    assert session("shell_read").data["state"] == "exited"


def test_a_batch_answers_peeks_and_signals(session):
    cases = [
        {"pattern": r"n(\d)\? ", "tag": "continue", "respond": "$1\n"},
        {"pattern": "<2>", "tag": "next"},
    ]
    steps = [
        {"type": "send", "input": 'read -p "n$((1+1))? " a; echo "<$a>"; sleep 30\n'},
        {"type": "expect_cases", "cases": cases},
        {"type": "expect", "pattern": r"<(\d)>"},
        {"type": "signal", "signal": "SIGINT"},
    ]
    done = session("shell_batch", steps=steps, timeout_secs=5)
    assert (done.is_error, done.data["steps"][2]["captures"]) == (False, ["<2>", "2"])
    assert session("shell_read", timeout_secs=5).data["state"] == "idle"


def test_a_costly_pattern_is_stopped(session):
    session("shell_write", input=f": {'a' * 60}!\n")
    assert "too long" in session("shell_expect", pattern="(a|aa)+$", timeout_secs=2).text
    assert "too much" in session("shell_expect", pattern="(a{999}){999}").text
    assert session("shell_expect", pattern="a+!").data["matched"]


def test_files(call):
    call("write_file", path="d/a", content="€" * 6)
    first = call("read_file", path="d/a", limit=16).data
    assert first == {"content": "€" * 5, "next_offset": 15}
    assert call("list_files", path="d").data["entries"][0]["size"] == 18
    assert "No such file" in call("read_file", path="b").data["error"]
