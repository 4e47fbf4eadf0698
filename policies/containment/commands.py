"""Compares two sets of command rules. No command may fare better under the inner ones."""

from collections.abc import Callable, Iterator, Sequence

from fumehood.policies.commands.matching import LETTERS, OPTIONS_WITH_VALUE, Rule, parse_rule
from fumehood.policies.commands.verdict import NEED_NO_RULE
from fumehood.policies.containment import globs
from fumehood.policies.containment.excess import Excess
from fumehood.policies.schema import CommandsPolicy

_ALLOW, _ASK, _DENY = (("commands", key) for key in ("allow", "ask", "deny"))


def beyond(inner: CommandsPolicy, outer: CommandsPolicy) -> Iterator[Excess]:
    for text in outer.deny:
        if not _any(_catches_all, inner.deny, text) and not _is_unlisted(text, inner, inner.ask):
            yield Excess(_DENY, f"denies {text}", text, "guard")
    for text in outer.ask:
        stricter = (*inner.ask, *inner.deny, *outer.deny)  # the last were just checked
        if not _any(_catches_all, stricter, text) and not _is_unlisted(text, inner, ()):
            yield Excess(_ASK, f"asks before {text}", text, "guard")
    if outer.allow and not _any(_catches_all, inner.deny, "*"):
        yield from _not_listed(inner, outer)


def _not_listed(inner: CommandsPolicy, outer: CommandsPolicy) -> Iterator[Excess]:
    if not inner.allow:
        if not _any(_permits_all, outer.allow, "*"):
            yield Excess(_ALLOW, "may run any command that is not denied")
        return
    for text in inner.allow:
        is_listed = _any(_permits_all, outer.allow, text)
        if not (is_listed or _any(_catches_all, (*inner.deny, *outer.ask), text)):
            yield Excess(_ALLOW, f"may run {text}", text)
    for text in inner.ask:
        is_listed = _is_plain(parse_rule(text)) and _any(_permits_all, outer.allow, text)
        is_listed |= _any(_permits_program, outer.allow, text)
        if not (is_listed or _any(_catches_all, (*inner.deny, *outer.ask), text)):
            yield Excess(_ASK, f"may run {text} after asking", text, bounds=(_ALLOW,))


def _any(covers: Callable[[Rule, Rule], bool], outer: Sequence[str], text: str) -> bool:
    rule = parse_rule(text)
    candidates = [text] * (text in outer) + list(outer)  # the likeliest first
    return any(covers(parse_rule(each), rule) for each in candidates)


def _covers(outer: str, inner: str) -> bool:
    return globs.name_covers(globs.parse_name(outer, "command"), globs.parse_name(inner, "command"))


def _overlap(one: str, other: str) -> bool:
    return globs.names_overlap(globs.parse_name(one, "command"), globs.parse_name(other, "command"))


def _starts(outer: Sequence[str], inner: Sequence[str]) -> bool:
    return len(outer) <= len(inner) and all(map(_covers, outer, inner))


def _catches_all(outer: Rule, inner: Rule) -> bool:
    """Whether a deny or ask rule catches every call that `inner` catches or permits."""
    operands = [word for word in outer.before_dashes if not word.startswith("-")]
    options = [word for word in outer.before_dashes if word.startswith("-")]
    return (
        _starts((outer.program, *outer.sub_commands), (inner.program, *inner.sub_commands))
        and all(_has_word(inner, word) for word in (*operands, *outer.from_dashes))
        and all(_has_option(inner, word) for word in options)
    )


def _has_word(rule: Rule, pattern: str) -> bool:
    """Whether each call that matches `rule` has such a word. An option has other spellings."""
    plain = (word for word in rule.before_dashes if not word.startswith("-"))
    return any(_covers(pattern, word) for word in (*rule.sub_commands, *plain, *rule.from_dashes))


def _has_option(rule: Rule, pattern: str) -> bool:
    letters = "".join(filter(LETTERS.fullmatch, rule.before_dashes))
    if LETTERS.fullmatch(pattern):
        return set(pattern) <= set(letters)
    return any(_covers(pattern, word) for word in rule.before_dashes if not LETTERS.fullmatch(word))


def _permits_all(outer: Rule, inner: Rule) -> bool:
    """Whether an allow rule permits every call that the allow rule `inner` does."""
    # Options may precede a sub-command but no other word, so both must agree on which are those.
    is_alike = not outer.others or len(outer.sub_commands) == len(inner.sub_commands)
    return (
        is_alike
        and _starts((outer.program, *outer.sub_commands), (inner.program, *inner.sub_commands))
        and _starts(outer.others, inner.others)
    )


def _permits_program(outer: Rule, inner: Rule) -> bool:
    return _permits_all(outer, Rule(inner.program, (), ()))


def _is_plain(rule: Rule) -> bool:
    """Whether a rule matches the same calls in each of the three lists."""
    words = "".join(rule.sub_commands)
    return rule.program in OPTIONS_WITH_VALUE and not rule.others and not set(words) & set("*?")


def _is_unlisted(text: str, rules: CommandsPolicy, also: Sequence[str]) -> bool:
    """Whether the allow list, with the rules in `also`, leaves out all that `text` catches."""
    rule = parse_rule(text)
    if not rules.allow or any(_overlap(rule.program, name) for name in NEED_NO_RULE):
        return False
    return all(_are_apart(rule, parse_rule(each)) for each in (*rules.allow, *also))


def _are_apart(one: Rule, other: Rule) -> bool:
    if not _overlap(one.program, other.program):
        return True
    # Where a program's options are not known, a word may be a sub-command or an option's value.
    heads = [Rule(rule.program, rule.sub_commands, ()) for rule in (one, other)]
    return all(map(_is_plain, heads)) and any(map(str.__ne__, one.sub_commands, other.sub_commands))
