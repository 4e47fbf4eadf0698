import pytest

from fumehood import Policy, SandboxConfig, SandboxContext
from fumehood.cli.advice import advice_on


@pytest.mark.parametrize(
    ("rule", "start"), [("ask", "A person must approve it"), ("deny", "To allow it, remove")]
)
def test_an_unapproved_command_is_told_from_a_denied_one(rule, start):
    config = SandboxConfig(policy=Policy(commands={rule: ["touch"]}), runtime="builtin")
    with SandboxContext(config) as box:
        result = box.run_command("touch x")
    assert result.to_dict()["blocked"][0].get("needs_approval", False) == (rule == "ask")
    assert advice_on(result.pid, result.blocked[0]).startswith(start)
