"""What a script would run, as far as its text tells."""

import time
from dataclasses import dataclass
from fnmatch import fnmatchcase

HOLE = "\0"  # stands for text that is known only at run time; no command can hold a NUL


@dataclass(frozen=True)
class Word:
    text: str
    splits: bool = False  # it may become any number of words

    @property
    def known(self) -> bool:
        return HOLE not in self.text

    def is_(self, pattern: str) -> bool:
        """Whether the word matches the pattern, whatever its holes turn out to hold."""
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
    source: str  # as it was written
    stdin: Word | None = None  # a here-document or here-string
    exempt: bool = False  # from an allow list, though not from deny and ask

    @property
    def program(self) -> Word:
        first = self.words[0]
        return first if first.splits else Word(first.text.rpartition("/")[2])


@dataclass(frozen=True)
class Script:
    """Shell text that is run in turn, as by `eval`."""

    text: str


@dataclass(frozen=True)
class Unknown:
    source: str
    why: str


Step = Call | Script | Unknown


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.thread_time() + seconds  # so that a busy machine gets the same verdict

    @property
    def passed(self) -> bool:
        return time.thread_time() > self._end

    def check(self) -> None:
        if self.passed:
            raise TimeoutError
