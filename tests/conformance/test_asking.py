"""A host under `network.ask` is put to `on_ask` while its connection waits."""

from fumehood import Policy, SandboxConfig, SandboxContext
from support.web import ADDRESS

# Each image has one of the two.
GET = 'get() { if command -v curl >/dev/null; then curl -fsS "$1"; else wget -qO- "$1"; fi; }; get '


def test_the_connection_waits_for_the_answer(target_settings, web):
    asked = []

    def on_ask(command, target):
        asked.append((target.kind, target, list(web.lookups)))
        return target.startswith("good.test:")

    policy = Policy(network={"allow": [f"{ADDRESS}:*"], "ask": ["*:*"]})
    with SandboxContext(SandboxConfig(policy=policy, **target_settings), on_ask=on_ask) as box:
        refused = box.run_command(GET + web.plain.url(name="other.test"))
        allowed = box.run_command(GET + web.plain.url())
    assert (allowed.stdout, refused.stdout) == ("hello\n", "")
    names = [f"{name}.test:{web.plain.port}" for name in ("other", "good")]
    assert [blocked.target for blocked in refused.blocked if blocked.kind == "host"] == names[:1]
    assert asked == [("host", name, []) for name in names]  # nothing was looked up before
