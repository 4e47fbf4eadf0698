"""Which variables and arguments hold a secret. They are judged by their names and shapes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from fumehood.policies.tokens import masked

_NAME = re.compile(
    r"(PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIALS?|APIKEY|_PWD|(REQUIRE|KEY|STORE)PASS"
    r"|(^|_)(PASS|PAT|PW|PSK|SALT|PEPPER|CREDS)|MASTERAUTH|AUTHORIZATION"
    r"|(API|APP|ACCESS|PRIVATE|SECRET|SIGNING|ENCRYPTION|MASTER|AUTH|LICENSE)_?KEYS?(_BASE)?)"
    r"(_?\d+|_(PROD(UCTION)?|STAGING|DEV|TEST|B(ASE)?64|VALUE|OLD|NEW))?$"
)
# In a variable's name, any other KEY counts too, unless the word before it says what it is.
_KEY = re.compile(r"[A-Z0-9_]{1,200}_KEY")
_PLAIN_KEY = re.compile(
    r"(^|_)(PUB(LIC|LISHABLE)?|GPG|SITE|SORT|CACHE|PARTITION|PRIMARY|FOREIGN|ROUTING|RANGE|OBJECT"
    r"|PROJECT|LABEL|ANNOTATION|TOPOLOGY|CONFIG|ID|IDEMPOTENCY|LOCK|STATE|MESSAGE|ANON)_(\w+_)?KEY$"
)
_SWITCH = re.compile(r"(?i)-*(no|ask|skip|use|with|without|allow|enable|disable|prompt|show)[-_]")
# Beside the tokens that are masked: a password in a URL or a connection string, and a key's start.
_SHAPE = re.compile(
    r"://[^\s/:@]{0,200}:[^\s/@$][^\s/@]{0,200}@|-----BEGIN [A-Z ]{0,20}PRIVATE KEY"
    r"|(?i:[;?&](password|pwd))=[^\s;&$]"
)
_NO_SECRET = re.compile(
    r"|true|false|yes|no|none|null|[01]|\$\{?\w+(:?\?[^}]*|:?-)?\}?|\$\(\w+\)", re.I
)
_KEY_FILE = re.compile(
    r"/(run|etc|var|secrets?|mnt|home|app|opt)/[\w./-]+|[\w./~-]+\.(pem|key|crt|json|txt)"
)
_WELL_KNOWN = (
    "ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "AZURE_CLIENT_SECRET", "GH_TOKEN", "GITHUB_TOKEN",
    "GITLAB_TOKEN", "GOOGLE_API_KEY", "HF_TOKEN", "NPM_TOKEN", "OPENAI_API_KEY", "PGPASSWORD",
)  # fmt: skip
# The programs that take a password after a short option.
_SHORT_OPTIONS = {
    **dict.fromkeys(("redis-cli", "valkey-cli", "keydb-cli"), "-a"),
    **dict.fromkeys(("sshpass", "mongo", "mongosh", "mongodump", "mongorestore", "login"), "-p"),
    **dict.fromkeys(("sqlcmd", "mosquitto_pub", "mosquitto_sub"), "-P"),
}
_WORD = re.compile(r"""(?:"[^"]*+"|'[^']*+'|[^\s"';|&])++""")


def is_secret(name: str, value: str) -> bool:
    """Whether a variable of this name and value holds a secret."""
    return _has_shape(value) or (_is_secret_name(name) and _is_literal(value))


def may_name_secret(pattern: str) -> bool:
    return _is_secret_name(pattern.rstrip("*")) or any(
        fnmatchcase(name, pattern) for name in _WELL_KNOWN
    )


def in_command(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the option or name of each secret in a command, and never the secret itself.

    An argument may be a whole script, as after `sh -c`.
    """
    words = [re.sub("[\"']", "", word) for text in arguments for word in _WORD.findall(text)]
    program = ""
    for word, after in itertools.pairwise([*words, ""]):
        name, equals, value = word.partition("=")
        leaf = word.rpartition("/")[2]
        if leaf in _SHORT_OPTIONS or re.fullmatch(r"(mysql|mariadb)[\w-]*|curl", leaf):
            program = leaf
        elif equals:
            if re.fullmatch(r"[\w.-]+", name) and _is_given(name, value):
                yield name
        elif re.fullmatch(r"--?[\w.-]+|requirepass|masterauth", word) and _is_given(word, after):
            yield word
        elif _is_argument(_password(program, word, after)):
            yield f"{program} {word[:2] if word[1] != '-' else word}"
    if any(map(_has_shape, arguments)):
        yield "a token or a URL's password"


def _has_shape(text: str) -> bool:
    return bool(_SHAPE.search(text)) or masked(text) != text


def _password(program: str, word: str, after: str) -> str:
    """The password that a word of this program's, with the next word, may give."""
    if program.startswith(("mysql", "mariadb")):
        return word[2:] if word.startswith("-p") else ""
    if program == "curl":
        return after.partition(":")[2] if word in ("-u", "--user") else ""
    return after if word == _SHORT_OPTIONS.get(program) else ""


def _is_given(option: str, value: str) -> bool:
    return _is_secret_name(option) and not _SWITCH.match(option) and _is_argument(value)


def _is_argument(value: str) -> bool:
    return not value.startswith(("-", "$", "`", "<", ">", "*")) and _is_literal(value)


def _is_literal(value: str) -> bool:
    return not (_NO_SECRET.fullmatch(value) or _KEY_FILE.fullmatch(value))


def _is_secret_name(name: str) -> bool:
    if _KEY.fullmatch(name) and not _PLAIN_KEY.search(name):
        return True
    return bool(_NAME.search(re.sub(r"[.-]", "_", name[-200:].upper())))
