import pytest


def case(pattern, tag="ok", **more):
    return {"pattern": pattern, "tag": tag, **more}


@pytest.fixture
def expect(session):
    """Prints `<1> <2> <3>`, which the echo of the command does not hold, and matches on it."""
    session("shell_write", input="printf '\\033[1m<%d>\\033[0m ' 1 2 3; echo\n")
    return lambda *cases: session("shell_expect_cases", cases=list(cases), timeout_secs=5)


def test_the_earliest_match_wins_and_the_first_case_of_a_tie(expect):
    found = expect(case("<2>"), case(r"<(\d)>(x)?", label="digit"), case("<1>")).data
    assert (found["matched_case"], found["label"]) == (1, "digit")
    assert found["captures"] == ["<1>", "1", None]
    assert found["output"].endswith("<1>")


@pytest.mark.parametrize(
    ("tag", "is_error", "then"),
    [
        ("ok", False, "<2>"),
        ("fail", True, "<2>"),
        ("needs_user", False, "<2>"),
        ("next", False, "<1>"),
    ],
)
def test_what_a_tag_reports_and_consumes(expect, tag, is_error, then):
    found = expect(case("<1>", tag))
    assert (found.is_error, found.data["matched"], found.data["tag"]) == (is_error, True, tag)
    assert expect(case(r"<\d>")).data["captures"] == [then]


def test_continue_answers_each_prompt(session):
    session("shell_write", input='for n in 1 2; do read -p "q$n? " a; s+=$a; done; echo "[$s]"\n')
    cases = [case(r"q(\d)\? ", "continue", respond="a$1\n"), case(r"\[(\w+)\]")]
    found = session("shell_expect_cases", cases=cases).data
    assert (found["matched_case"], found["captures"][1]) == (1, "a1a2")
    assert "q1? a1\nq2? a2\n" in found["output"]


def test_continue_on_nothing_does_not_loop(expect):
    assert expect(case("x*", "continue")).data["reason"] == "'continue' matched no text"


@pytest.mark.parametrize(
    ("then", "reason"), [("sleep 30", "timeout"), ("read", "waiting_for_input"), ("exit", "exited")]
)
def test_a_miss_says_why_and_consumes_nothing(session, then, reason):
    session("shell_write", input=f"echo $((6*7)); {then}\n")
    seconds = 0.5 if reason == "timeout" else 30
    missed = session("shell_expect_cases", cases=[case("never")], timeout_secs=seconds)
    assert (missed.is_error, missed.data["reason"], missed.data["output"]) == (True, reason, "")
    assert session("shell_expect", pattern="42").data["matched"]


@pytest.mark.parametrize(
    ("tag", "is_error", "completed"),
    [("ok", False, 3), ("next", False, 3), ("needs_user", False, 2), ("fail", True, 2)],
)
def test_which_tags_stop_a_batch(session, tag, is_error, completed):
    steps = [
        {"type": "send", "input": "echo $((6*7)) $((7*7))\n"},
        {"type": "expect_cases", "cases": [case("42", tag)]},
        {"type": "expect", "pattern": "49"},
    ]
    done = session("shell_batch", steps=steps)
    assert (done.is_error, done.data["completed"]) == (is_error, completed)


def test_wrong_cases(expect):
    assert "at least 1" in expect().text
    assert "cases.0.tag" in expect(case("a", "maybe")).text
    assert "not a regular expression" in expect(case("(")).text
