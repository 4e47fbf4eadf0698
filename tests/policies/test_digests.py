"""Users pin digests, so a release must not change one without saying why."""

import re
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest

from fumehood.policies.errors import PolicyError
from fumehood.policies.model import Policy
from fumehood.policies.pinning import require_digest
from fumehood.policies.resolved import ResolvedPolicy

RELEASED = tomllib.loads(Path(__file__).with_name("released-digests.toml").read_text("utf-8"))


def policy_of(case):
    return Policy(**tomllib.loads(case["policy"]))


@pytest.mark.parametrize("case", RELEASED["unchanged"])
def test_a_policy_whose_meaning_is_unchanged_keeps_its_digest(case):
    assert policy_of(case).digest == case["digest"]


@pytest.mark.parametrize("case", RELEASED["follows_a_changed_preset"])
def test_the_refusal_of_an_old_digest_gives_two_fixes_that_work(case):
    policy = policy_of(case)
    with pytest.raises(PolicyError, match=r"What changed: .*filesystem\.scratch") as refusal:
        require_digest(case["digest"], policy)
    message = str(refusal.value)
    require_digest(re.search(r"To accept that, pin (\S+)\.", message)[1], policy)
    for setting, table in re.findall(r"set ([^;]*) under \[(\w+)\]", message):
        policy = policy.extended({table: tomllib.loads(setting)})
    require_digest(case["digest"], policy)


def test_another_change_is_not_blamed_on_a_preset():
    baseline = RELEASED["follows_a_changed_preset"][0]["digest"]
    for policy in (Policy(user="root"), Policy(limits={"max_timeout": "1h"})):
        with pytest.raises(PolicyError, match="policy show"):
            require_digest(baseline, policy)


def test_a_key_that_is_added_changes_a_digest_only_where_it_is_used():
    class LaterNetwork(NamedTuple):
        mode: str = "none"
        allow: tuple = ()
        added: bool = False

    for mode in ("none", "open"):
        today = Policy(extends="none", network={"mode": mode}).digest
        assert ResolvedPolicy(network=LaterNetwork(mode)).digest == today
        assert ResolvedPolicy(network=LaterNetwork(mode, added=True)).digest != today
