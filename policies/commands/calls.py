"""The steps that a script would run, as far as its text shows them."""

import time
from dataclasses import dataclass
from fnmatch import fnmatchcase

HOLE = "\0"  # marks text that is known only at run time; a real command cannot contain a NUL


@dataclass(frozen=True)
class Word:
    text: str
    splits: bool = False  # the shell may expand it to any number of words, or to none

    @property
    def known(self) -> bool:
        return HOLE not in self.text

    def is_(self, pattern: str) -> bool:
        """Whether the word matches the pattern, whatever its HOLEs expand to."""
        return fnmatchcase(self.text, pattern.replace("[", "[[]"))

    def may_be(self, pattern: str) -> bool:
        if self.known:
            return self.is_(pattern)
        parts, wanted = self.text.split(HOLE), pattern.replace("?", "*").split("*")
        starts = parts[0].startswith(wanted[0]) or wanted[0].startswith(parts[0])
        return starts and (parts[-1].endswith(wanted[-1]) or wanted[-1].endswith(parts[-1]))


ANY_WORDS = Word(HOLE, splits=True)


@dataclass(frozen=True)
class Call:
    words: tuple[Word, ...]
    source: str  # the command's original text
    stdin: Word | None = None  # a here-document or here-string
    exempt: bool = False  # need not match the allow list; deny and ask rules still apply

    @property
    def program(self) -> Word:
        first = self.words[0]
        return first if first.splits else Word(first.text.rpartition("/")[2])


@dataclass(frozen=True)
class Script:
    """Shell text that must itself be parsed and judged, such as the argument of `eval`."""

    text: str


@dataclass(frozen=True)
class Unknown:
    source: str
    why: str


Step = Call | Script | Unknown


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds  # CPU time, so load cannot change a verdict

    @property
    def passed(self) -> bool:
        return time.thread_time() > self._end

    def check(self) -> None:
        if self.passed:
            raise TimeoutError
