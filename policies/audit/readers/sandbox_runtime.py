"""Reads the settings of sandbox-runtime (`srt`), which Claude Code's `sandbox` builds on."""

from collections.abc import Iterator

from fumehood.policies.audit.model import Grant, Guard, Subject
from fumehood.policies.audit.origin import Origin
from fumehood.policies.audit.readers import agents, common
from fumehood.policies.audit.tree import Node

_WEAKENING = ("enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "allowAppleEvents")
KEYS = {
    *_WEAKENING, "allowPty", "bwrapPath", "credentials", "filesystem", "ignoreViolations",
    "mandatoryDenySearchDepth", "network", "ripgrep", "socatPath",
}  # fmt: skip
_NETWORK = {
    "allowAllUnixSockets", "allowLocalBinding", "allowMachLookup", "allowManagedDomainsOnly",
    "allowUnixSockets", "allowedDomains", "deniedDomains", "httpProxyPort", "socksProxyPort",
    "strictAllowlist", "tlsTerminate",
}  # fmt: skip
_FILESYSTEM = {
    "allowManagedReadPathsOnly", "allowRead", "allowWrite", "denyRead", "denyWrite", "disabled",
}  # fmt: skip


def read(origin: Origin, root: Node) -> Iterator[Subject]:
    subject = origin.subject("sandbox", root)
    agents.only(subject, root, KEYS)
    settings(subject, root)
    agents.read_host(subject, root["filesystem"]["denyRead"].line)
    if not (domains := root["network"]["allowedDomains"]).is_set:
        subject.add(Grant.HOST_NAMESPACE, domains.line, "network")  # only a list restricts it
    yield subject


def settings(subject: Subject, sandbox: Node) -> None:
    _filesystem(subject, sandbox["filesystem"])
    _network(subject, sandbox["network"])
    for key in _WEAKENING:
        if sandbox[key].flag():
            subject.add(Grant.WEAKENED, sandbox[key].line, key)
    for program in (sandbox["bwrapPath"], sandbox["socatPath"], sandbox["ripgrep"]["command"]):
        if program.text() != "rg":
            common.hook(subject, program)
    credentials = sandbox["credentials"]
    for file in credentials["files"].items():
        agents.hide_path(subject, file.line, file["path"].required().text())
    for variable in credentials["envVars"].items():
        subject.add(Guard.BLOCKS, variable.line, f"the variable {variable['name'].text()}")
    if (plain := credentials["allowPlaintextInject"]).flag():
        subject.add(Grant.EXCEPTION, plain.line, "allowPlaintextInject")


def _filesystem(subject: Subject, files: Node) -> None:
    agents.only(subject, files, _FILESYSTEM)
    if files["disabled"].flag():
        subject.add(Grant.FILES_OPEN, files["disabled"].line)
    if (managed := files["allowManagedReadPathsOnly"]).flag():
        subject.add(Guard.BLOCKS, managed.line, "other paths, with allowManagedReadPathsOnly")
    for key in ("allowRead", "allowWrite"):
        for path in files[key].items():
            agents.allow_path(subject, path.line, path.text(), writable=key == "allowWrite")
    for path in files["denyRead"].items():
        agents.hide_path(subject, path.line, path.required().text())
    for path in files["denyWrite"].items():
        subject.add(Guard.PROTECTS, path.line, agents.path_of(path.text()))


def _network(subject: Subject, network: Node) -> None:
    agents.only(subject, network, _NETWORK)
    for domain in network["allowedDomains"].items():
        agents.allow_host(subject, domain.line, domain.text())
    for domain in network["deniedDomains"].items():
        subject.add(Guard.BLOCKS, domain.line, f"the host {domain.text()}")
    for key in ("allowManagedDomainsOnly", "strictAllowlist"):
        if network[key].flag():
            subject.add(Guard.BLOCKS, network[key].line, f"other hosts, with {key}")
    for socket in network["allowUnixSockets"].items():
        common.mount(subject, socket.line, agents.path_of(socket.text()), writable=True)
    if network["allowAllUnixSockets"].flag():
        subject.add(Grant.ANY_SOCKET, network["allowAllUnixSockets"].line)
    if network["allowLocalBinding"].flag():
        subject.add(Grant.EXCEPTION, network["allowLocalBinding"].line, "allowLocalBinding")
    for key in ("httpProxyPort", "socksProxyPort"):  # that proxy filters the hosts instead
        if network[key].integer():
            subject.add(Grant.EXCEPTION, network[key].line, key)
    for service in network["allowMachLookup"].items():
        subject.add(Grant.EXCEPTION, service.line, f"allowMachLookup {service.text()}")
