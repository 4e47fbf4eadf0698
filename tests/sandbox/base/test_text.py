import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.base.text import bytes_behind, clean, decode, whole_sequences

PIECES = ["a", "€", "\n", "\r\n", "\x1b[31m", "\x1b[0m", "\x1b]0;title\x07", "\x1b(B", "\x1b[?1h"]
outputs = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda parts: "".join(parts).encode())
seeded = settings(max_examples=200, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ("10%\r99%\rdone\r\nnext\r", "done\nnext"),
        ("\x1b]8;;link\x1b\\text\x1b]8;;\x1b\\", "text"),
        ("ab\b\bxy c\b \b", "xy "),
        ("a\x9b\x00\x07\tb", "a\tb"),
        ("\x1b]never closed\nkept", "\nkept"),
    ],
)
def test_clean(raw, shown):
    assert clean(raw) == shown


@seeded
@given(st.text(st.sampled_from("\x1b[]0;m\\\x07\r\b\x9bPa\n")))
def test_no_control_character_survives(text):
    assert all(character.isprintable() or character == "\n" for character in clean(text))


@seeded
@given(outputs, st.data())
def test_output_read_in_two_parts_cleans_as_in_one(output, data):
    end = whole_sequences(output[: data.draw(st.integers(0, len(output)))])
    assert clean(decode(output[:end])) + clean(decode(output[end:])) == clean(decode(output))


@seeded
@given(outputs, st.data())
def test_what_follows_a_match_is_left_unread(output, data):
    text = clean(decode(output))
    cut = data.draw(st.integers(0, len(text)))
    assert clean(decode(output[bytes_behind(output, text[:cut]) :])) == text[cut:]
