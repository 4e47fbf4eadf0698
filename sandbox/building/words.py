"""Expands the `$VARIABLES` in a Dockerfile's words and a Compose file's values. No I/O."""

import fnmatch
import re
from collections.abc import Callable, Mapping

MAX_NESTING = 32
MAX_EXPANDED = 1 << 20  # characters; each ENV can double the one before it
MAX_MATCHED = 1024  # characters of a value that a pattern, as in ${NAME#PATTERN}, is tried on

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPERATOR = re.compile(r":?[-+?]|##?|%%?|//?|(?=\})")


class WordError(ValueError):
    """A word cannot be expanded. The caller adds where it stands."""


def expand_word(
    text: str, variables: Mapping[str, str], escape: str = "\\", has_quotes: bool = True
) -> str:
    """As a Dockerfile does: quotes and escapes are taken out, and an unset variable is empty."""
    return _Expansion(text, variables, escape, has_quotes, lambda _: None).until("")


def interpolate(text: str, variables: Mapping[str, str], on_unset: Callable[[str], None]) -> str:
    """As Compose does: only `$` is special, and `$$` stands for it."""
    return _Expansion(text, variables, "", False, on_unset).until("")


class _Expansion:
    def __init__(
        self,
        text: str,
        variables: Mapping[str, str],
        escape: str,
        has_quotes: bool,
        on_unset: Callable[[str], None],
    ) -> None:
        self._text, self._variables, self._on_unset = text, variables, on_unset
        self._escape, self._has_quotes = escape, has_quotes
        self._at = self._depth = 0
        self._is_skipping = False  # in a default that is not used, whose errors do not count

    def until(self, stops: str, in_quotes: bool = False) -> str:
        """Expand up to one of `stops`, which is not taken, or else to the end."""
        parts, size = [], 0
        while self._at < len(self._text) and (letter := self._text[self._at]) not in stops:
            self._at += 1
            if letter == "$":
                letter = self._variable()
            elif letter == self._escape:
                following = self._text[self._at : self._at + 1]
                if not in_quotes or following in ('"', "$", self._escape):
                    letter, self._at = following, self._at + 1
            elif self._has_quotes and not in_quotes and letter in "'\"":
                letter = self._quoted(letter)
            parts.append(letter)
            if (size := size + len(letter)) > MAX_EXPANDED:
                raise WordError(f"a value has over {MAX_EXPANDED} characters; shorten it")
        return "".join(parts)

    def _quoted(self, quote: str) -> str:
        if quote == '"':
            inner = self.until(quote, in_quotes=True)
        else:
            inner = self._text[self._at :].partition(quote)[0]
            self._at += len(inner)
        self._take(quote)
        return inner

    def _take(self, closing: str) -> None:
        if not self._text.startswith(closing, self._at):
            raise WordError(f"a closing {closing} is missing; add it")
        self._at += 1

    def _match(self, pattern: re.Pattern[str]) -> str | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found[0] if found else None

    def _variable(self) -> str:
        if not self._escape and self._text.startswith("$", self._at):
            self._at += 1
            return "$"
        if not self._text.startswith("{", self._at):
            return self._value(name) if (name := self._match(_NAME)) else "$"
        self._at += 1
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        if not name or operator is None:
            raise WordError("write a variable as ${NAME}, ${NAME:-DEFAULT} or ${NAME:?MESSAGE}")
        if (depth := self._depth + 1) > MAX_NESTING:
            raise WordError(f"variables are nested over {MAX_NESTING} deep; simplify them")
        self._depth = depth
        result = self._operate(name, operator) if operator else self._value(name)
        self._depth -= 1
        self._take("}")
        return result

    def _value(self, name: str) -> str:
        if name not in self._variables and not self._is_skipping:
            self._on_unset(name)
        return self._variables.get(name, "")

    def _operate(self, name: str, operator: str) -> str:
        value = self._variables.get(name, "")
        if operator[0] in "#%/":
            pattern, new = self.until("/}" if operator[0] == "/" else "}"), ""
            if operator[0] == "/":
                self._take("/")
                new = self.until("}")
            return _edited(value, operator, pattern, new)
        is_set = bool(value) if operator[0] == ":" else name in self._variables
        is_used, was_skipping = is_set == (operator[-1] == "+"), self._is_skipping
        self._is_skipping = was_skipping or not is_used
        word = self.until("}")
        self._is_skipping = was_skipping
        if operator[-1] == "?" and is_used and not was_skipping:
            raise WordError(f"the variable {name} must be set{f': {word:.200}' if word else ''}")
        return word if is_used else "" if operator[-1] == "+" else value


def _edited(value: str, operator: str, pattern: str, new: str) -> str:
    """${NAME#PATTERN} and its kin, as in bash."""
    if len(value) > MAX_MATCHED:
        raise WordError(f"a pattern is tried on at most {MAX_MATCHED} characters; use RUN instead")
    matches, cuts = re.compile(fnmatch.translate(pattern)).match, list(range(len(value) + 1))
    if operator[0] == "#":
        order = cuts if operator == "#" else cuts[::-1]
        return next((value[cut:] for cut in order if matches(value[:cut])), value)
    if operator[0] == "%":
        order = cuts[::-1] if operator == "%" else cuts
        return next((value[:cut] for cut in order if matches(value[cut:])), value)
    done, at = "", 0
    while at < len(value):
        end = next((cut for cut in cuts[:at:-1] if matches(value, at, cut)), None)
        if end and operator == "/":
            return done + new + value[end:]
        done, at = (done + new, end) if end else (done + value[at], at + 1)
    return done
