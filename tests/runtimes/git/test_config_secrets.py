"""What a sandbox may see of a repository's config."""

import time

import pytest

from fumehood.runtimes.git.config_secrets import redacted, visible
from fumehood.runtimes.git.config_syntax import ConfigSyntaxError, parse

PLAIN = """\
# No tokens are kept here.
[core]
    askPass = /usr/bin/ask ; mine
[remote "origin"]
\turl = ssh://git@example.invalid:22/a.git
\tpushurl = git@secret.invalid:team/token.git
\turl = https://example.invalid:8443/@scope/a.git?ref=main
\tfetch = +refs/heads/fix-token:refs/remotes/origin/fix-token
[branch "token"]
\tmerge = refs/heads/sk-a-long-name-for-one-branch
[author]
\temail = me@example.invalid
[alias]
\tlast = log --format='%an <%ae>' HEAD@{1}
\tapi = !curl -H \\"Authorization: Bearer $TOKEN\\" https://example.invalid
"""


def test_a_config_with_nothing_to_hide_is_the_same_string():
    assert redacted(PLAIN) is PLAIN


@pytest.mark.parametrize(
    "text",
    [
        '[remote "o"]\nurl = https://HIDE@example.invalid/a',
        '[remote "o"]\nurl = HTTPS://me:p@HIDE@example.invalid/a',
        '[remote "o"]\nurl = https://me:HIDE/x@example.invalid/a',
        '[remote "o"]\nurl = ht"tps:/"/me:HI\\\nDE@example.invalid/a',
        '[remote "o"]\nurl = ssh://git:HIDE@example.invalid/a',
        '[remote "o"]\nurl = git:HIDE@example.invalid:a',
        '[remote "o"]\nurl = https://example.invalid/a?x=1&private_token=HIDE',
        '[remote "o"]\nurl = https://example.invalid/a?sig=HIDE',
        '[remote "o"]\nurl = a # was https://HIDE@example.invalid',
        '[remote "o"]\nurl = a\0HIDE',
        '[remote "o"]\nproxy = me:HIDE@proxy.invalid',
        '[url "https://HIDE@example.invalid/"]\ninsteadOf = gh:',
        '[http "https://example.invalid/"]\nextraHeader = X: HIDE',
        "[http]\ncookieFile = HIDE\nproxy = socks5://me:HIDE@proxy.invalid:1080",
        "[http]\n# extraheader = AUTHORIZATION: basic HIDE",
        "[sendemail]\nsmtpPass = HIDE\n; smtppass = HIDE\n[imap]\npass = HIDE",
        '[credential "https://example.invalid"]\nusername = HIDE\nhelper = !echo HIDE',
        "[github]\ntoken = HIDE\n[x]\napi-key = HIDE\nclientSecret = HIDE",
        "# my token is HIDE123456",
        "[x]\ny = ghp_HIDE56789012345678901234567890123456",
        "[alias]\na = !GH_TOKEN=HIDE gh pr list\nb = !curl -u me:HIDE x",
        "[alias]\na = !curl -H 'Authorization: token HIDE' x\nb = !x --password 'a HIDE'",
    ],
)
def test_a_token_is_hidden_and_the_rest_stays(text):
    text = f"{PLAIN}{text}\n"
    shown = redacted(text)
    assert "HI" not in shown
    assert shown.startswith(PLAIN)
    assert [(s.key, s.value) for s in parse(shown)] == list(filter(None, map(visible, parse(text))))
    assert redacted(shown) == shown


def test_a_url_stays_usable():
    text = '[remote "o"]\n\tURL = https://me:pw@example.invalid/a?ref=x&token=y # main\n'
    assert redacted(text) == '[remote "o"]\n\tURL = https://example.invalid/a?ref=x # main\n'


def test_a_broken_config_shows_nothing_and_stays_broken():
    shown = redacted('[x]\ny = HIDE\nz = "HIDE\n')
    assert "HIDE" not in shown
    with pytest.raises(ConfigSyntaxError):
        parse(shown)


@pytest.mark.parametrize(
    "piece", ["a", "://a:b", "://?", "token", "--", "a:", "=a:", "&", "token='", " -u ", "eyJ-"]
)
def test_hostile_text_takes_linear_time(piece):
    long = piece * (50_000 // len(piece))
    start = time.process_time()
    redacted(f'[a "{long}"]\nk = @ ://?{long}\n# @ ?{long}\n')
    assert time.process_time() - start < 3
