"""A clean sample of each format that the auditor reads, and ways to change one."""

import tomli_w
import yaml

IMAGE = "app@sha256:" + "0" * 64


def changed(base, change):
    """`change` is the inside of a YAML flow mapping, laid over `base` at every depth."""
    return _merged(base, yaml.safe_load(f"{{{change}}}"))


def _merged(base, change):
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}


def pod(spec="", container="", context="", metadata=""):
    hardened = changed(
        {},
        "allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,"
        "capabilities: {drop: [ALL], add: [NET_BIND_SERVICE]}",
    )
    app = changed({}, "name: app, resources: {limits: {memory: 512Mi, cpu: 500m}}")
    app["image"], app["securityContext"] = IMAGE, changed(hardened, context)
    shared = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    own = {"securityContext": shared, "automountServiceAccountToken": False}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": changed({"name": "web"}, metadata),
        "spec": changed(own | {"containers": [changed(app, container)]}, spec),
    }


def compose(service="", top=""):
    clean = changed(
        {"image": IMAGE},
        "user: '1000', read_only: true, cap_drop: [ALL], mem_limit: 512m, cpus: 0.5,"
        "pids_limit: 100, security_opt: ['no-new-privileges:true'], restart: 'on-failure:5',"
        "healthcheck: {test: [CMD, ok]}",
    )
    return changed({"services": {"web": changed(clean, service)}}, top)


def inspected(host="", top=""):
    clean = changed(
        {},
        "ReadonlyRootfs: true, CapDrop: [ALL], SecurityOpt: [no-new-privileges], Privileged: false,"
        "Memory: 536870912, NanoCpus: 500000000, PidsLimit: 100, NetworkMode: none",
    )
    config = {"User": "1000:1000", "Healthcheck": {"Test": ["CMD", "ok"]}, "Env": ["A=b"]}
    return [changed({"Name": "/web", "Config": config, "HostConfig": changed(clean, host)}, top)]


def oci(linux="", top="", without=None):
    namespaces = [{"type": n} for n in ("mount", "pid", "network", "ipc", "uts") if n != without]
    clean = changed(
        {"namespaces": namespaces},
        "maskedPaths: [/proc/kcore], readonlyPaths: [/proc/sys],"
        "resources: {memory: {limit: 9000000}, pids: {limit: 9}, cpu: {quota: 50000}},"
        "seccomp: {defaultAction: SCMP_ACT_ERRNO,"
        "          syscalls: [{names: [read], action: SCMP_ACT_ALLOW}]}",
    )
    rest = changed(
        {"ociVersion": "1.0.2", "linux": changed(clean, linux)},
        "root: {path: root, readonly: true},"
        "process: {user: {uid: 1000}, noNewPrivileges: true, capabilities: {bounding: []}}",
    )
    return changed(rest, top)


def policy(*lines):
    return "\n".join(('extends = "restricted"', *lines, ""))


HARDENED = (
    "--read-only --user 1000 --cap-drop ALL --security-opt no-new-privileges --network none "
    "-m 512m --cpus 1 --pids-limit 100 --health-cmd ok"
)


def docker_run(options="", command=""):
    return f"docker run {HARDENED} {options} {IMAGE} {command}\n"


def devcontainer(change="", *arguments):
    clean = {"image": IMAGE, "runArgs": [*HARDENED.split(), *arguments], "workspaceMount": ""}
    return changed(clean, change)


def claude(sandbox="", top=""):
    """Its only finding is `workspace-writable`, which no setting avoids."""
    clean = changed(
        {},
        "enabled: true, failIfUnavailable: true, allowUnsandboxedCommands: false,"
        "filesystem: {denyRead: ['~/']}",
    )
    return changed({"sandbox": changed(clean, sandbox)}, top)


def srt(change=""):
    clean = "network: {allowedDomains: []}, filesystem: {denyRead: ['~'], allowWrite: []}"
    return changed(changed({}, clean), change)


def codex(change=""):
    clean = changed(
        {},
        "approval_policy: never, default_permissions: p, shell_environment_policy: {inherit: core},"
        "permissions: {p: {filesystem: {':minimal': read, ':workspace_roots': {.: read}}}}",
    )
    return tomli_w.dumps(changed(clean, change))


def seccomp(*rules):
    allowed = [changed({"action": "SCMP_ACT_ALLOW"}, rule) for rule in ("names: [read]", *rules)]
    return {"defaultAction": "SCMP_ACT_ERRNO", "syscalls": allowed}
