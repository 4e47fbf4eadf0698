"""The masking of well-known tokens. Each one here is made up."""

import pytest

from fumehood.policies.tokens import masked, masked_within

BODY = "a1B2" * 10
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\n{}-----END OPENSSH PRIVATE KEY-----"


@pytest.mark.parametrize(
    ("kept", "secret", "after"),
    [
        *((f"T={mark}", BODY, " make") for mark in ("ghp_", "github_pat_", "glpat-", "xoxb-")),
        *((f"'{mark}", BODY, "'") for mark in ("sk-", "sk-ant-", "sk_live_", "hf_", "npm_")),
        ("--key=AIza", BODY, ";ls"),
        ("pypi-Ag", BODY, ""),
        ("AKIA", "A1B2" * 4, " x"),
        ("export AWS_SECRET_ACCESS_KEY='", BODY, "'"),
        ("eyJ", f"{BODY}.eyJ{BODY}.{BODY}", "|cat"),
        ('curl -H "Authorization: Bearer ', BODY, '" a.test'),
        ("curl -H 'authorization: Basic ", "bWU6cHc9PQ==", "'"),
        ("git clone https://me:", "p%40ss!", "@a.test/a"),
        ("redis://:", "pw", "@a.test"),
        ("https://ghs_", BODY, "@a.test"),
        ("https://hooks.slack.com/services/", f"T0/B0/{BODY}", ""),
        (KEY.partition("{}")[0], f"{BODY}\n{BODY}\nab==\n", KEY.partition("{}")[2]),
    ],
)
def test_only_the_secret_part_goes(kept, secret, after):
    assert masked(kept + secret + after) == f"{kept}[masked]{after}"


@pytest.mark.parametrize(
    "text",
    [
        "pip install scikit-learn && git switch task-add-a-very-long-branch-name-here",
        "git checkout 0123456789abcdef0123456789abcdef01234567",
        "curl http://a.test:8080/a@b -H 'Authorization: Bearer $TOKEN'",
        "git clone https://me:$TOKEN@a.test/a",
        "npm_config_registry=a hf_hub_download sk-learn-is-a-library-of-python",
        "curl https://me:$(reboot)@a.test; echo Bearer `reboot_reboot_reboot`",
        KEY.format("reboot\n"),
    ],
)
def test_other_text_stays_and_no_command_is_hidden(text):
    assert masked(text) == text


@pytest.mark.parametrize("start", ["-eyJ", "eyJaaaaaaaa.", "://a:", "-SG.", "PRIVATE KEY-----\n"])
def test_a_long_text_of_false_starts_is_passed_over(start):
    """With work that grew as the square of its length, this would take minutes."""
    assert masked(start * (500_000 // len(start)) + " ghp_" + BODY).endswith(" ghp_[masked]")


def test_every_text_in_an_entry_is_masked_and_a_hosts_domain_stays():
    token, mask = "ghp_" + "a1" * 18, "ghp_[masked]"

    def entry(word):
        blocked = [{"kind": "host", "target": f"{word}.a.test:80"}, {"target": f"/{word}"}]
        return {"host": f"{word}.a.test", "blocked": blocked, "paths": [word, "b"], "pid": 1}

    assert masked_within(entry(token)) == entry(mask)
