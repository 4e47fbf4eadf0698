"""The shapes of well-known tokens, and their masking in a text that is to be stored.

No shape holds a character that starts a command in a shell, so a mask cannot hide one.
"""

import re
from typing import Any

MASK = "[masked]"

_WORD = "[A-Za-z0-9_-]"
_PLAIN = "[A-Za-z0-9_.~+/=-]"
_BREAK = r"(?:\r?\n|\\n)"

# The prefixes that mark a token, and the pattern of its secret part.
_PREFIXED = (
    (("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), "[A-Za-z0-9_.-]{20,}"),
    (("glpat-", "glptt-", "glrt-", "gldt-"), "[A-Za-z0-9_.-]{20,}"),
    (("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "xapp-"), "[A-Za-z0-9-]{20,}"),
    (("sk-ant-", "sk-proj-", "sk-svcacct-", "sk-admin-", "sk-or-"), _WORD + "{20,}"),
    (("sk-", "sk_live_", "sk_test_", "rk_live_", "rk_test_"), "[A-Za-z0-9]{20,}"),
    (("hf_", "npm_", "dop_v1_", "shpat_"), "[A-Za-z0-9]{30,}"),
    (("pypi-Ag", "dckr_pat_", "hvs.", "ya29.", "AIza", "AGE-SECRET-KEY-"), _WORD + "{24,}"),
    (("AKIA", "ASIA"), r"[A-Z0-9]{16}\b"),
    (("SG.",), rf"{_WORD}{{16,64}}+\.{_WORD}{{16,}}"),
)
# A plain text that each has, a pattern of what follows that and stays, and the secret part.
_SHAPES = (
    *((mark, f"(?<![A-Za-z0-9].{{{len(mark)}}})", rest) for ms, rest in _PREFIXED for mark in ms),
    # A JSON Web Token. It starts a whole word, or a long word would be searched again and again.
    ("eyJ", f"(?<!{_WORD}...)", rf"{_WORD}{{8,}}+\.eyJ{_WORD}++\.{_WORD}*"),
    ("Bearer ", "", _PLAIN + "{16,}"),
    ("uthorization:", " ?(?i:bearer|basic|token) ", _PLAIN + "{8,}"),
    ("hooks.slack.com/services/", "", "[A-Za-z0-9/]{20,}"),
    ("AWS_SECRET_ACCESS_KEY=", "[\"']?", _PLAIN + "{40,}"),
    ("://", "[A-Za-z0-9_.%+-]*+:", "[A-Za-z0-9_.~%+=!*,^:-]++(?=@)"),  # a URL's password
    (
        "PRIVATE KEY",
        f"(?: BLOCK)?-----{_BREAK}+",
        f"(?:{_PLAIN}{{20,}}+{_BREAK})++(?:{_PLAIN}++{_BREAK}(?=-----END))?",
    ),
)
_MARKS = tuple(mark for mark, _, _ in _SHAPES)


def masked(text: str) -> str:
    """The text with each token's secret part replaced by MASK. It takes linear time."""
    for mark, kept, secret in _SHAPES:
        if mark in text:  # so that most patterns are never even compiled
            text = re.sub(f"({re.escape(mark)}{kept})(?:{secret})", rf"\1{MASK}", text)
    return text


def masked_within(value: Any) -> Any:
    """Plain data with every text in it masked, at any depth."""
    if isinstance(value, str):
        return masked(value)
    if not isinstance(value, dict | list | tuple):
        return value
    whole = repr(value)  # most data has no mark at all, and one search of it shows that
    if not any(map(whole.__contains__, _MARKS)):
        return value
    if isinstance(value, dict):
        host_key = "target" if value.get("kind") == "host" else "host"
        return {
            key: _masked_host(item) if key == host_key else masked_within(item)
            for key, item in value.items()
        }
    if all(isinstance(word, str) and "\0" not in word for word in value):
        return masked("\0".join(value)).split("\0")  # in one pass, however many words there are
    return list(map(masked_within, value))


def _masked_host(host: Any) -> Any:
    """Label by label, or a command could hide a domain behind a label that looks like a token."""
    return ".".join(map(masked, host.split("."))) if isinstance(host, str) else masked_within(host)
