"""Reads a fumehood policy. Each fact points to the file of the `extends` chain that sets it."""

from collections.abc import Sequence

from fumehood.policies.audit.model import Grant, Guard, Limit, Mistake, Source, Subject
from fumehood.policies.audit.readers import common
from fumehood.policies.document import Document
from fumehood.policies.model import Policy
from fumehood.policies.places import Place, Places
from fumehood.policies.secret_hosts import unsendable_secrets

_WORKSPACE = {
    "read-only": Grant.READS_WORKSPACE,
    "overlay": Grant.DRAFTS_WORKSPACE,
    "read-write": Grant.WRITES_WORKSPACE,
}


def read(name: str, policy: Policy, documents: Sequence[Document]) -> Source:
    subject, at = Subject("policy", Place(name, 1)), Places(name, documents)
    if policy.user != "default":  # whoever the image's user is, a call can ask for root
        subject.add(Grant.ROOT, at("user"))
    if policy.user == "image":
        subject.add(Grant.ESCALATION, at("user"))
    for limit in Limit:
        subject.limit(limit, at("limits", limit.value), getattr(policy.limits, limit.value))
    for control in policy.enforcement.optional:
        subject.add(Grant.OPTIONAL, at("enforcement", "optional", control), control)
    if policy.enforcement.allow_landlock:
        subject.add(Grant.WEAKER_RUNTIME, at("enforcement", "allow_landlock"), "landlock")
    for part in (_filesystem, _network, _environment, _commands):
        part(subject, policy, at)
    followed = [document.name for document in documents[:-1]]
    return Source(name, [subject], followed, policy, documents)


def _filesystem(subject: Subject, policy: Policy, at: Places) -> None:
    files = policy.filesystem
    subject.add(_WORKSPACE[files.workspace], at("filesystem", "workspace"))
    if files.root == "overlay":
        subject.add(Grant.WRITABLE_ROOT, at("filesystem", "root"))
    if files.toolchains:
        subject.add(Grant.TOOLCHAINS, at("filesystem", "toolchains"))
    for key, paths in (("read", files.read), ("write", files.write)):
        for path in paths:
            common.mount(subject, at("filesystem", key, path), path, writable=key == "write")
    for pattern in files.hide:
        kind = Grant.UNHIDES if pattern.startswith("!") else Guard.HIDES
        subject.add(kind, at("filesystem", "hide", pattern), pattern.removeprefix("!"))


def _network(subject: Subject, policy: Policy, at: Places) -> None:
    if policy.network.mode == "open":
        subject.add(Grant.HOST_NAMESPACE, at("network", "mode"), "network")
    for key, kind in (("allow", Grant.HOST), ("ask", Grant.ASKED_HOST)):
        for host in getattr(policy.network, key):
            subject.add(kind, at("network", key, host), host)
    for name, secret in policy.secrets.items():
        for host in secret.hosts:
            place = at("secrets", name, "hosts", host)
            subject.add(Grant.SECRET, place, f"{secret.from_env} to {host}")
    for name in unsendable_secrets(policy):
        subject.add(Mistake.UNSENDABLE_SECRET, at("secrets", name, "from_env"), name)


def _environment(subject: Subject, policy: Policy, at: Places) -> None:
    for pattern in policy.environment.pass_:
        subject.add(Grant.PASSES, at("environment", "pass", pattern), pattern)
    for name, value in policy.environment.set.items():
        common.variable(subject, at("environment", "set", name), name, value)


def _commands(subject: Subject, policy: Policy, at: Places) -> None:
    commands = policy.commands
    if not commands.allow:
        subject.add(Grant.ANY_COMMAND, at("commands"))
    kinds: tuple[tuple[str, Grant | Guard], ...] = (
        ("allow", Grant.COMMAND),
        ("ask", Grant.ASKED_COMMAND),
        ("ask", Guard.ASKS),
        ("deny", Guard.DENIES),
    )
    for key, kind in kinds:
        for rule in getattr(commands, key):
            subject.add(kind, at("commands", key, rule), rule)
