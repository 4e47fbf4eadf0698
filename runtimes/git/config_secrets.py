"""Take the tokens and passwords out of a git config, so that a sandbox may read it."""

import functools
import re

from fumehood.runtimes.git.config_syntax import (
    Comment,
    ConfigSyntaxError,
    Header,
    Setting,
    Statement,
    header_text,
    parse,
    setting_text,
    split_key,
    statements,
    with_values,
)

MASK = "REDACTED"
# Shown for a config with a syntax error. It is invalid too, so git fails inside as on the host.
INVALID_CONFIG = "[This file is not shown, because it has a syntax error on the host.\n"

# These are compiled on first use, as most starts need few of them. Each repeat is bounded, or
# ends where the next match could begin, so that hostile text takes linear time.
_WORD = r"(?:token|passw(?:or)?d|passphrase|secret|(?:api|access|private|auth)[-_]?key)"
_SECRET_NAME = (
    rf"{_WORD}|cookie|credential|extraheader|authorization|oauth|bearer|nonceseed|webhook"
    r"|(?<!ask)(?<!by)pass\b|auth\b|pwd\b|\b(?:key|pat|jwt)\b"
)
_SECRET_PARAMETER = (
    rf"(?i)[^=]*?(?:{_SECRET_NAME}|sig|key|code|session)|.*=[\w%+/=.~-]{{20}}|\w{{20}}"
)
# The second form is a password with a bare slash in it: not a valid URL, but still a secret.
_USERINFO = r"(?i)(ssh(?:\+git)?)?://([^/\s]*|[^/\s:@\[]*:(?!\d*[/\s])\S{0,256})@"
_SCP_PASSWORD = r"(?<![^\s\"'=])([\w.%+-]+):[^\s@/]{1,256}@(?=[\w.-]+:)"
_KNOWN_TOKEN = r"""(?x)(?<![A-Za-z0-9])(?:
    (?:gh[pousr]_|hf_|npm_|sk-|[sr]k_live_)[A-Za-z0-9]{20,}
  | (?:github_pat_|gl(?:pat|dt|rt|cbt|ptt|oas)-|xox[abeprs]-|sk-ant-|sk-proj-)[\w.-]{16,}
  | (?:pypi-AgE|ATBB|ATATT|ATCTT|AIza|eyJ)[\w.=-]{24,}
  | A[KS]IA[A-Z0-9]{16}
  | hooks\.slack\.com/[\w/]+ )"""
# A value that begins with `$` only says where a token is kept. A header with no space after its
# colon counts only in quotes, since the refspec `fix-token:main` looks the same.
_LABELLED_TOKEN = rf"""(?xi)(
    (?:(?:authorization|cookie):[ ]|["'=][\w-]{{0,32}}(?:authorization|cookie|-token|-api-key):)
    [ ]{{0,8}}(?:(?:basic|bearer|token)[ ]{{1,8}})?
  | \bbearer[ ]{{1,8}}
  | (?:{_WORD}|[_.]pass|_pat)[\w-]{{0,32}}["']?(?:[ ]?=[ ]?|:[ ])
  | --[\w-]{{0,32}}{_WORD}[ ]{{1,8}}
  | \bsshpass[ ]{{1,8}}-p[ ]?
  | [ ](?:-u|--user|--proxy-user)[ =]["']?[\w.@-]{{1,64}}:(?!/)
)(?!(?:basic|bearer|token)[ ])(?:"[^"$][^"]{{0,512}}"|'[^']{{1,512}}'|[^\s"'$`][^\s"';&]*)"""
_SECRET_COMMENT = rf"(?i)(?:{_SECRET_NAME})(?:[\w-]{{0,32}}\s{{0,8}}[=:]|.{{0,64}}\d\w{{5}})"
# In these sections the user names the subsection, so a branch `fix-token` is not a secret.
_FREELY_NAMED = frozenset({"branch", "remote", "submodule", "url", "includeif", "filter", "diff"})


@functools.lru_cache(maxsize=8)  # each start reads the same few configs
def redacted(text: str) -> str:
    """A repository's config as a sandbox may see it: `text` itself if it has nothing to hide."""
    try:
        secret = {setting.key for setting in parse(text) if is_secret_key(setting.key)}
    except ConfigSyntaxError:
        return INVALID_CONFIG
    if secret:
        text = with_values(text, dict.fromkeys(secret, ()))
    pieces, at = [], 0
    for statement in statements(text):
        replacement = _replacement(statement, text[statement.start : statement.end])
        if replacement is not None:
            pieces += [text[at : statement.start], replacement]
            at = statement.end
    return "".join([*pieces, text[at:]]) if pieces else text


@functools.lru_cache(maxsize=256)  # every start meets the same settings
def visible(setting: Setting) -> tuple[str, str | None] | None:
    """The key and value that `redacted` shows for a setting, or None if it shows nothing."""
    if is_secret_key(setting.key):
        return None
    prefix = setting.key.removesuffix(setting.name)
    return _visible_prefix(prefix) + setting.name, _visible_value(setting)


def is_secret_key(key: str) -> bool:
    """Whether a canonical key is hidden whatever its value."""
    section, subsection, name = split_key(key)
    if re.search(_SECRET_NAME, f"{section} {name}"):
        return True
    if subsection is None or section in _FREELY_NAMED:
        return False
    return bool(re.fullmatch(rf"(?i){_WORD}s?", subsection))


def without_tokens(text: str) -> str:
    """A value or comment, with tokens cut out of its URLs and masked elsewhere."""
    if "@" in text:
        text = re.sub(_USERINFO, _without_userinfo, text)
        text = re.sub(_SCP_PASSWORD, r"\1@", text)
    if "?" in text:
        text = re.sub(r"://[^\s\"']*", _without_secret_parameters, text)
    if len(text) >= 20:
        text = re.sub(_KNOWN_TOKEN, MASK, text)
    if any(mark in text for mark in " =\"'"):
        text = re.sub(_LABELLED_TOKEN, rf"\1{MASK}", text)
    return text


def _replacement(statement: Statement, written: str) -> str | None:
    if isinstance(statement, Header):
        prefix = _visible_prefix(statement.prefix)
        return None if prefix == statement.prefix else header_text(prefix)
    if isinstance(statement, Comment):
        comment = _visible_comment(written)
        return None if comment == written else comment
    value, comment = _visible_value(statement), _visible_comment(statement.comment)
    # Git's value ends at a NUL, so any text after one is unchecked and must be dropped.
    if (value, comment) == (statement.value, statement.comment) and "\0" not in written:
        return None
    line = setting_text(written[: len(statement.name)], value)
    return f"{line} {comment}\n" if comment else f"{line}\n"


def _visible_prefix(prefix: str) -> str:
    section, subsection, _ = split_key(prefix)
    return f"{section}.{without_tokens(subsection)}." if subsection else prefix


def _visible_value(setting: Setting) -> str | None:
    value = setting.value
    if value and setting.name.endswith("proxy") and "@" in value and setting.section != "core":
        scheme = re.match(r"\w+://", value)  # optional in a proxy's address
        value = (scheme[0] if scheme else "") + value.rpartition("@")[2]
    return value and without_tokens(value)


def _visible_comment(comment: str) -> str:
    """Mask a comment that looks secret. It may be a disabled setting, but cannot be parsed."""
    comment = comment and without_tokens(comment)
    return f"# {MASK}" if comment and re.search(_SECRET_COMMENT, comment) else comment


def _without_userinfo(match: re.Match[str]) -> str:
    if not match[1]:
        return "://"
    return f"{match[1]}://{match[2].partition(':')[0]}@"  # keep the user name, which ssh needs


def _without_secret_parameters(match: re.Match[str]) -> str:
    address, _, query = match[0].partition("?")
    parameters = query.split("&")
    kept = [p for p in parameters if len(p) < 256 and not re.match(_SECRET_PARAMETER, p)]
    if kept == parameters:
        return match[0]
    return f"{address}?{'&'.join(kept)}" if kept else address
