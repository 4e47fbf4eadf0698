"""Matches one call against one rule. A word that is known only at run time gives MAYBE."""

import functools
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import takewhile

from fumehood.policies.commands.calls import Call, Word

# For each of these programs, all the options that take a value and may precede its sub-command.
OPTIONS_WITH_VALUE = {
    "git": "-C -c --git-dir --work-tree --namespace --config-env --attr-source",
    "make": "-C -f -I -o -W --directory --file --makefile --include-dir",
    "cargo": "-C -Z --color --config",
    "docker": "-c -H -l -f -p --context --host --log-level --config --tlscacert --tlscert --tlskey "
    "--file --project-name --project-directory --profile --env-file",
}
_SUB_COMMAND = re.compile(r"[\w*?][\w*?:-]*")
LETTERS = re.compile(r"-[A-Za-z]{1,3}")


class Match(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


@dataclass(frozen=True)
class Rule:
    program: str
    sub_commands: tuple[str, ...]
    others: tuple[str, ...]

    @property
    def before_dashes(self) -> tuple[str, ...]:
        return self.others[: (*self.others, "--").index("--")]

    @property
    def from_dashes(self) -> tuple[str, ...]:
        """Its `--` and the words that follow, of which none is an option."""
        return self.others[len(self.before_dashes) :]

    def catches(self, call: Call) -> Match:
        """Match a deny or ask rule. After the sub-commands, the rule's words match in any order."""
        if not self._matches_program(call):
            return Match.NO
        places, words = {0: Match.YES}, call.words[1:]
        for name in self.sub_commands:
            places = _indexes_after(name, places, words, call.program.text)
        found = max(places.values(), default=Match.NO)
        if not found:
            return found
        before = (_match_anywhere(word, words) for word in self.before_dashes)
        return min([found, *before, *(_match_as_operand(word, words) for word in self.from_dashes)])

    def permits(self, call: Call) -> Match:
        """Match an allow rule.

        The call must start with the rule's words, except that options may precede a sub-command.
        """
        if not self._matches_program(call):
            return Match.NO
        words, index = call.words[1:], 0
        for position, pattern in enumerate((*self.sub_commands, *self.others)):
            while position < len(self.sub_commands) and index < len(words):
                if not (widths := _widths(words[index], call.program.text)):
                    break
                index += max(widths)
            if index >= len(words):
                return Match.NO
            if (found := _compare(words[index], pattern)) != Match.YES:
                return found
            index += 1
        return Match.YES

    def _matches_program(self, call: Call) -> bool:
        return call.program.is_(self.program)


@functools.lru_cache(maxsize=16384)
def parse_rule(text: str) -> Rule:
    """Raises ValueError for text that is not the start of one command."""
    lexer = shlex.shlex(text, posix=True, punctuation_chars=";|&")
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        raise ValueError(f"the rule {text!r:.60} has an open quote or escape; close it") from None
    if not words or any(not word.strip(";|&") for word in words):
        raise ValueError(
            f'the rule {text!r:.60} is not one command; write a rule such as "git push" for each'
        )
    while words[1:] and words[-1] == "*":  # a final * is redundant: a rule matches a prefix
        words.pop()
    leading = tuple(takewhile(_SUB_COMMAND.fullmatch, words[1:]))
    return Rule(words[0].rpartition("/")[2], leading, tuple(words[1 + len(leading) :]))


def _compare(word: Word, pattern: str) -> Match:
    if word.is_(pattern):
        return Match.YES
    return Match.MAYBE if word.may_be(pattern) else Match.NO


def _widths(word: Word, program: str) -> tuple[int, ...]:
    """The possible numbers of words that an option and its value take. Empty for an operand."""
    if not word.text.startswith(("-", "+")):
        return ()
    if program in OPTIONS_WITH_VALUE:
        return (2,) if word.text in OPTIONS_WITH_VALUE[program].split() else (1,)
    return (1,) if re.search(r"=|^-\w\d|^--$", word.text) else (1, 2)


def _indexes_after(
    name: str, starts: dict[int, Match], words: Sequence[Word], program: str
) -> dict[int, Match]:
    """Look for the sub-command `name` from each index in `starts`, skipping options.

    Return the indexes just after it, each with how certain the match is.
    """
    reached, ends = dict(starts), dict[int, Match]()

    def note(places: dict[int, Match], place: int, match: Match) -> None:
        places[place] = max(places.get(place, Match.NO), match)

    for index, word in enumerate(words):
        if not (so_far := reached.get(index)):
            continue
        for width in _widths(word, program):
            note(reached, index + width, so_far)
        note(ends, index + 1, min(so_far, _compare(word, name)))
        if word.splits and word.may_be(name):
            note(ends, index, Match.MAYBE)
            note(reached, index + 1, so_far)  # the word may expand to nothing
    return ends


def _match_as_operand(pattern: str, words: Sequence[Word]) -> Match:
    return max((_compare(word, pattern) for word in words), default=Match.NO)


def _match_anywhere(pattern: str, words: Sequence[Word]) -> Match:
    if not pattern.startswith("-"):
        return _match_as_operand(pattern, words)
    options = list(takewhile(lambda word: word.text != "--", words))
    whole = (_compare(Word(word.text.partition("=")[0]), pattern) for word in options)
    found = max([Match.NO, *whole, *(_compare(word, pattern) for word in options)])
    if LETTERS.fullmatch(pattern):  # -rf is also -fr, and -r -f
        letters = {c for w in options if re.fullmatch(r"-[A-Za-z0-9]+", w.text) for c in w.text}
        if letters >= set(pattern):
            return Match.YES
    return found
