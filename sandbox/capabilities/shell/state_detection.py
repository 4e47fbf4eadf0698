"""Reads a shell's state out of the facts that the guest finds at its terminal."""

from fumehood.runtimes.guest.wire import Terminal, TerminalFact

QUIET_SECONDS = 0.4  # how long output must be quiet before we guess that input is wanted


def is_guess(terminal: Terminal) -> bool:
    facts = terminal.facts
    return TerminalFact.IS_GUESS in facts and TerminalFact.READER_BLOCKED not in facts


def _is_still(facts: TerminalFact) -> bool:
    return TerminalFact.ALL_ASLEEP in facts and TerminalFact.INPUT_UNREAD not in facts


def wants_input(terminal: Terminal, quiet_for: float, line_is_open: bool) -> bool:
    facts = terminal.facts
    if not is_guess(terminal):
        return TerminalFact.READER_BLOCKED in facts and TerminalFact.INPUT_UNREAD not in facts
    is_raw_or_no_echo = (TerminalFact.READS_LINES | TerminalFact.ECHOES) not in facts
    return _is_still(facts) and quiet_for >= QUIET_SECONDS and (is_raw_or_no_echo or line_is_open)


def shell_is_reading(terminal: Terminal) -> bool:
    """Whether the shell itself reads the terminal: at its prompt, or in a builtin like `read`."""
    facts = terminal.facts
    if TerminalFact.SHELL_IN_FRONT not in facts or TerminalFact.INPUT_UNREAD in facts:
        return False
    return _is_still(facts) if is_guess(terminal) else bool(terminal.reader_stack)


def is_at_prompt(terminal: Terminal, prompt: Terminal) -> bool:
    """Whether the shell is at its prompt.

    It blocks at one stack depth there, deeper in builtins.
    """
    if not shell_is_reading(terminal):
        return False
    if is_guess(terminal):
        return not (terminal.facts ^ prompt.facts) & TerminalFact.READS_LINES
    return terminal.reader_stack == prompt.reader_stack


def echo_of(typed: bytes, terminal: Terminal | None) -> bytes:
    """What the terminal, or a line editor, will show for this input."""
    facts = terminal.facts if terminal else TerminalFact.ECHOES
    is_edited_line = TerminalFact.READS_LINES not in facts and typed.endswith((b"\n", b"\r"))
    if TerminalFact.ECHOES not in facts and not is_edited_line:
        return b""
    shown = typed.replace(b"\r", b"\n").replace(b"\x04", b"")
    return shown.replace(b"\x03", b"^C").replace(b"\x1a", b"^Z")
