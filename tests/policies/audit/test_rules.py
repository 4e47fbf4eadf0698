import re
from dataclasses import replace
from pathlib import Path

import pytest

from fumehood.policies.audit import rules, sources
from fumehood.policies.audit.findings import judge
from fumehood.policies.mounts import IdMaps, IdRange, Placement, plan_mounts
from fumehood.policies.oci import FirstProcess, to_config
from support.audit_samples import (
    IMAGE,
    claude,
    codex,
    compose,
    devcontainer,
    docker_run,
    inspected,
    oci,
    pod,
    policy,
    seccomp,
    srt,
)
from support.containers import make_spec

APPARMOR = "container.apparmor.security.beta.kubernetes.io/app"
REMAPPED = (
    "namespaces: [{type: user}, {type: mount}, {type: pid}, {type: network}, {type: ipc},"
    "{type: uts}], uidMappings: [{containerID: 0, hostID: %d, size: 1}]"
)


def secret(host):
    return policy(
        'network = { mode = "allowlist", allow = ["a.example.com"] }',
        f'secrets.A = {{ from_env = "A", hosts = ["{host}"] }}',
    )


def kind(version, name, **keys):
    return {"apiVersion": version, "kind": name, **keys}


def listed(*items):
    return kind("v1", "List", items=list(items))


PRIVILEGED = {"spec": pod(context="privileged: true")["spec"]}
AUTOMOUNT = "automountServiceAccountToken"
OPEN = "sandbox_mode: workspace-write"
WRITES = "workspace-writable"
CLONE = "names: [clone], args: [{index: 0, op: SCMP_CMP_MASKED_EQ, value: %d}]"

# A sample, and every rule that it breaks.
CASES = [
    (pod(), ""),
    (pod(context="privileged: true"), "privileged"),
    (pod(context="windowsOptions: {hostProcess: true}"), "windows-host-process"),
    (pod("hostNetwork: true, hostPID: true, hostIPC: true"), "host-network host-pid host-ipc"),
    (pod("volumes: [{name: v, hostPath: {path: /srv}}]"), "host-path"),
    (pod("volumes: [{name: v, hostPath: {path: /etc/x}}]"), "host-path"),
    (
        pod("volumes: [{name: v, hostPath: {path: /etc/x}}]", "volumeMounts: [{name: v}]"),
        "host-path system-path-writable",
    ),
    (pod("volumes: [{name: v, nfs: {}}]"), "volume-type"),
    (pod("volumes: [{name: v, emptyDir: {}}, {name: w}]"), ""),
    (pod("", "volumeMounts: [{mountPropagation: Bidirectional}]"), "shared-propagation"),
    (pod(context="capabilities: {add: [SYS_ADMIN]}"), "dangerous-capability"),
    (pod(context="capabilities: {add: [CAP_CHOWN]}"), "dangerous-capability"),
    (pod(context="capabilities: {add: [CHOWN]}"), "extra-capability"),
    (pod(context="capabilities: {drop: [all]}"), "capabilities-not-dropped"),
    (pod(context="allowPrivilegeEscalation: null"), "privilege-escalation"),
    (pod(context="runAsUser: 0"), "root-user"),
    (pod(context="runAsNonRoot: false"), "root-not-ruled-out"),
    (pod("securityContext: {runAsNonRoot: null}"), "root-not-ruled-out"),
    (pod("securityContext: {runAsNonRoot: null}", context="runAsNonRoot: true"), ""),
    (pod("hostUsers: false", context="runAsUser: 0, runAsNonRoot: false"), ""),
    (pod("os: {name: windows}", "securityContext: null"), ""),
    (pod(context="seccompProfile: {type: Unconfined}"), "seccomp-off"),
    (pod("securityContext: {seccompProfile: null}"), "seccomp-unset"),
    (pod(context="appArmorProfile: {type: Unconfined}"), "apparmor-off"),
    (pod(metadata=f"annotations: {{{APPARMOR}: unconfined}}"), "apparmor-off"),
    (pod(metadata=f"annotations: {{{APPARMOR}: localhost/x}}"), ""),
    (pod(context="seLinuxOptions: {type: spc_t}"), "selinux-options"),
    (pod(context="seLinuxOptions: {type: container_kvm_t, level: s0}"), ""),
    (pod(context="procMount: Unmasked"), "proc-unmasked"),
    (pod("hostUsers: false", context="procMount: Unmasked"), "proc-unmasked-in-user-namespace"),
    (pod("securityContext: {sysctls: [{name: kernel.msgmax}]}"), "unsafe-sysctl"),
    (pod("securityContext: {sysctls: [{name: net.ipv4.tcp_rmem}]}"), ""),
    (pod("", "ports: [{hostPort: 8080}]"), "host-port port-on-every-interface"),
    (pod("", "lifecycle: {preStop: {httpGet: {host: h}}}"), "probe-host"),
    (pod("", "env: [{name: DB_PASSWORD, value: hunter2}]"), "secret-in-environment"),
    (pod("", "env: [{name: DB_PASSWORD, valueFrom: {}}, {name: MAX_TOKENS, value: '9'}]"), ""),
    (pod("", "resources: null"), "no-memory-limit no-cpu-limit"),
    (pod("resources: {limits: {memory: 1G, cpu: 1}}", "resources: null"), ""),
    (pod(context="privilged: true"), "undecided"),
    ({"apiVersion": "x/v1", "kind": "Rollout"}, "undecided"),
    (compose(), ""),
    (compose("privileged: 'true'"), "privileged"),
    (compose("post_start: [{command: x, privileged: true}]"), "privileged"),
    (compose("volumes: ['/var/run/docker.sock:/s:ro']"), "engine-socket host-path"),
    (compose("volumes: [{type: bind, source: //run/x/.., target: /r}]"), "engine-socket host-path"),
    (compose("use_api_socket: true"), "engine-socket host-path"),
    (compose("volumes: ['${HOME}:/h']"), "home-mounted host-path"),
    (compose("volumes: ['~/.ssh:/h:ro']"), "credentials-mounted host-path"),
    (compose("volumes: ['data:/d', /anonymous]"), ""),
    (
        compose("volumes: ['v:/d']", "volumes: {v: {driver_opts: {o: bind, device: /etc}}}"),
        "system-folder-mounted host-path",
    ),
    (compose("devices: ['/dev/kvm:/dev/kvm']"), "host-device"),
    (compose("uts: host, userns_mode: host"), "host-uts host-users"),
    (compose("networks: [n]", "networks: {n: {external: true, name: host}}"), "host-network"),
    (compose("pid: 'service:db'"), "joined-namespace"),
    (compose("network_mode: bridge"), "default-bridge"),
    (compose("ports: ['127.0.0.1:80:80', '[::1]:8080:80/udp']"), "host-port privileged-port"),
    (compose("ports: [3000]"), "host-port port-on-every-interface"),
    (compose("user: '0:0', read_only: false"), "root-user writable-root"),
    (
        compose("security_opt: ['seccomp:unconfined', 'label=disable']"),
        "seccomp-off selinux-options privilege-escalation",
    ),
    (compose("environment: {URL: 'postgres://app:hunter2@db/x'}"), "secret-in-environment"),
    (compose("environment: ['GH_TOKEN=${GH_TOKEN}']"), "secret-passed"),
    (compose("environment: {AUTH: '${GH_TOKEN}'}"), "secret-passed"),
    (compose("environment: {DB_PASSWORD: $P}"), "secret-passed"),
    (compose("environment: {ZONE: $TZ}"), ""),
    (compose("environment: {PASSWORD_FILE: /run/secrets/x, TZ: null}"), ""),
    (compose("pids_limit: -1"), "no-process-limit"),
    (compose("mem_limit: null, deploy: {resources: {limits: {memory: 2 GiB}}}"), ""),
    (compose("restart: always"), "unbounded-restart"),
    (compose("healthcheck: {disable: true}"), "no-health-check"),
    (compose("cgroup_parent: x"), "cgroup-parent"),
    (compose("privileged: '${P}'"), "undecided"),
    (compose("privileged: '${P:-true}'"), "undecided privileged"),
    (compose("extends: {service: base}"), "undecided"),
    (compose(top="include: [other.yaml]"), "undecided"),
    (inspected(), ""),
    (inspected("Privileged: true, PidMode: host"), "privileged host-pid"),
    (inspected("CapAdd: [CAP_NET_ADMIN], Memory: 0"), "dangerous-capability no-memory-limit"),
    (inspected("Binds: ['/home/a:/h:rshared']"), "home-mounted host-path shared-propagation"),
    (inspected(top="Mounts: [{Type: bind, Source: /etc}]"), "system-folder-mounted host-path"),
    (inspected(top="Mounts: [{Type: volume, Source: /var/lib/docker/volumes/v}]"), ""),
    (
        inspected("PortBindings: {80/tcp: [{HostIp: '', HostPort: '80'}]}"),
        "host-port privileged-port port-on-every-interface",
    ),
    (inspected("MaskedPaths: []"), "proc-unmasked"),
    (oci(), ""),
    (oci(without="mount"), "host-mounts"),
    (oci(without="network"), "host-network"),
    (oci("seccomp: null"), "seccomp-off"),
    (oci("seccomp: {defaultAction: SCMP_ACT_ALLOW}"), "seccomp-off"),
    (
        oci("seccomp: {defaultAction: SCMP_ACT_LOG, syscalls: [{action: SCMP_ACT_KILL}]}"),
        "seccomp-denylist",
    ),
    (oci("resources: {devices: [{allow: true, access: rwm}]}"), "host-device"),
    (oci("devices: [{type: c, major: 1, minor: 3}]"), ""),
    (oci(REMAPPED % 1000, "process: {user: {uid: 0}}"), ""),
    (oci(REMAPPED % 0, "process: {user: {uid: 0}}"), "root-user"),
    (oci(top="mounts: [{source: /root, options: [rbind]}]"), "home-mounted host-path"),
    (oci(top="hooks: {prestart: [{path: /bin/x}]}"), "host-hook"),
    (oci(top="annotations: {dev.gvisor.flag.host-uds: all}"), "runtime-flag"),
    (policy(), ""),
    (policy('network = { mode = "allowlist", allow = ["example.com"] }'), ""),
    (policy('network = { mode = "allowlist", allow = ["*.example.com"] }'), "wildcard-host"),
    (policy('network = { mode = "allowlist", allow = ["10.1.2.3"] }'), "private-address"),
    (
        policy('network = { mode = "allowlist", allow = ["0.0.0.0/0"] }'),
        "wildcard-host private-address",
    ),
    (
        policy('network = { mode = "allowlist", allow = ["172.0.0.0/8"] }'),
        "wildcard-host private-address",
    ),
    (policy('network = { mode = "allowlist", allow = ["173.0.0.0/8"] }'), "wildcard-host"),
    (secret("a.example.com"), ""),
    (secret("*.example.com"), "wildcard-host"),
    (secret("b.example.com"), "secret-unsendable"),
    (policy('environment.pass = ["AWS_*"]'), "secret-passed"),
    (policy('environment.pass = ["LC_*"]'), ""),
    (policy('filesystem.read = ["~/"]'), "home-mounted host-path"),
    (policy('filesystem.workspace = "read-write"'), "workspace-writable"),
    (policy('limits.timeout = "unlimited"'), "no-run-limit"),
    (policy('enforcement.optional = ["limits.cpus"]'), "optional-control"),
    (policy('enforcement.optional = ["seccomp"]'), "optional-isolation"),
    (policy("enforcement.allow_landlock = true"), "weaker-runtime"),
    (compose("volumes: ['../../../../../../etc:/e']"), "undecided host-path"),
    (compose("volumes: ['../../../../lib/a:/a']"), "host-path"),
    # What the host runs, and where it keeps credentials.
    *(
        (policy(f'filesystem.write = ["{path}"]'), "startup-file-writable host-path")
        for path in ("~/.bashrc", "/src/app/.git/hooks", "~/.local/bin", "/var/spool/cron")
    ),
    (compose("volumes: ['./.git/hooks:/h']"), "startup-file-writable host-path"),
    (compose("volumes: ['./.git/hooks:/h:ro', '~/.npm:/n', '~/src:/s']"), "host-path"),
    *(
        (policy(f'filesystem.read = ["{path}"]'), "credentials-mounted host-path")
        for path in ("~/.cargo/credentials.toml", "~/.m2", "/etc/letsencrypt", "/srv/tls.key")
    ),
    (compose(r"volumes: ['C:\Users\me:/h:ro']"), "home-mounted host-path"),
    # Secrets.
    *(
        (compose(f"environment: {{{entry}}}"), "secret-in-environment")
        for entry in ("APP_KEY: x", "DB_PW: x", "STRIPE_KEY: x", "REDIS_ARGS: --requirepass x")
    ),
    (compose("environment: {PUBLIC_KEY: x, CACHE_KEY: x, TLS_KEY: /etc/tls/a.pem}"), ""),
    (compose("command: redis-server --requirepass x"), "secret-in-command"),
    (compose("command: [sh, -c, 'DB_PASSWORD=x app']"), "secret-in-command"),
    (compose("healthcheck: {test: mysqladmin ping -px}"), "secret-in-command"),
    (compose("command: 'app --password $P --token-file /a --no-password db -p 80'"), ""),
    (compose("build: {args: {NPM_TOKEN: x}}"), "secret-in-environment"),
    (pod("", "args: [--api-key=x]"), "secret-in-command"),
    (inspected(top="Config: {Cmd: [--password, x]}"), "secret-in-command"),
    (oci(top="process: {args: [java, -Ddb.password=x]}"), "secret-in-command"),
    # Images, tokens and kinds.
    (compose("image: 'app:1.2'"), "unpinned-image"),
    (compose("image: app, build: ."), ""),
    (compose("build: {privileged: true, network: host}"), "privileged host-network"),
    (pod("", "image: app"), "unpinned-image"),
    (pod(f"{AUTOMOUNT}: null"), "service-account-token"),
    (
        pod("volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: t}}]}}]"),
        "service-account-token",
    ),
    *(
        (
            listed(
                pod(f"{AUTOMOUNT}: null, serviceAccountName: a"),
                kind("v1", "ServiceAccount", metadata={"name": name}, **{AUTOMOUNT: False}),
            ),
            broken,
        )
        for name, broken in (("a", ""), ("b", "service-account-token"))
    ),
    (
        listed(
            pod("volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]"),
            kind("v1", "PersistentVolume", spec={"hostPath": {"path": "/"}}),
        ),
        "engine-socket home-mounted system-folder-mounted host-path",
    ),
    (kind("v1", "PersistentVolume", spec={"local": {"path": "/mnt/a"}}), "host-path"),
    (kind("serving.knative.dev/v1", "Service", spec={"template": PRIVILEGED}), "privileged"),
    (kind("argoproj.io/v1alpha1", "Rollout", spec={"template": PRIVILEGED}), "privileged"),
    (kind("x.io/v1", "Service"), "undecided"),
    (kind("x.io/v1", "Job", spec={"tasks": [{"template": PRIVILEGED}]}), "undecided privileged"),
    (
        kind("x.io/v1", "Task", spec={"steps": [{"image": IMAGE, "securityContext": {"x": 1}}]}),
        "undecided capabilities-not-dropped privilege-escalation root-not-ruled-out seccomp-unset "
        "writable-root no-memory-limit no-cpu-limit",
    ),
    (kind("kustomize.config.k8s.io/v1beta1", "Kustomization", resources=["a.yaml"]), ""),
    (kind("kustomize.config.k8s.io/v1beta1", "Kustomization", patches=[{}]), "undecided"),
    # docker run.
    (docker_run(), ""),
    (docker_run(command="--privileged"), ""),
    (docker_run("--privileged=false --name --privileged"), ""),
    (docker_run("--privileged"), "privileged"),
    (docker_run("-itu0 --pid=host --net host"), "root-user host-pid host-network"),
    (docker_run("--network name=host"), "host-network"),
    (docker_run('-v "$HOME":/home/$USER'), "home-mounted host-path"),
    (docker_run("-v $(pwd):/src -v cache:/cache --tmpfs /tmp"), "host-path"),
    (docker_run("--mount type=bind,src=/etc/x,dst=/x"), "system-path-writable host-path"),
    (docker_run("--mount type=bind,src=/etc/x,dst=/x,readonly"), "host-path"),
    (docker_run("--mount dst=/x,volume-opt=type=none,volume-opt=device=/srv"), "host-path"),
    (docker_run("-P --gpus all"), "host-port port-on-every-interface host-device"),
    (docker_run("-p published=80,target=1"), "host-port privileged-port port-on-every-interface"),
    (docker_run("-v ~/.ssh/a.pub:/k:ro"), "host-path"),
    (f"#!/bin/sh\n$DOCKER_COMPOSE run a\ndocker -D compose run a\n{docker_run()}", ""),
    (docker_run("-e GH_TOKEN -e DB_PW=x"), "secret-passed secret-in-environment"),
    (docker_run(command="redis-server --requirepass x"), "secret-in-command"),
    (docker_run("$OPTIONS --privileged"), "undecided privileged"),
    (docker_run('-v "$DATA:/data"'), "undecided"),
    (docker_run("$IMAGE_EXTRAS --privileged"), "undecided privileged"),
    (docker_run("$STAGE"), "undecided"),
    (docker_run().replace(IMAGE, '"$IMAGE" --version'), "unpinned-image"),
    (docker_run("-e A=${{ a == 'b' && 'c' }} --privileged"), "privileged"),
    (docker_run("--privileged").replace("docker run", '"${DOCKER:-docker}" "run"'), "privileged"),
    (devcontainer("build: {options: [--network, host]}"), "host-network"),
    (docker_run("--rootfs"), "undecided"),
    (docker_run("\u2013privileged"), "undecided"),
    ("sudo " + docker_run("--privileged").replace("run", "-H a container create"), "privileged"),
    (f"#!/bin/sh\nf() {{ id=$({docker_run('--privileged')}); }}", "privileged"),
    (f"#!/bin/sh\nsh -c '{docker_run('--privileged')}'", "privileged"),
    (f"#!/bin/sh\n# docker run --privileged a\necho docker run -it a\n{docker_run()}", ""),
    ('#!/bin/sh\nRUN="docker run --privileged"\n$RUN app', "undecided"),
    # devcontainer.json.
    (devcontainer(), ""),
    (devcontainer("workspaceMount: null"), WRITES),
    (devcontainer("workspaceMount: 'type=bind,src=${localWorkspaceFolder},dst=/w'"), WRITES),
    (devcontainer("privileged: true, capAdd: [SYS_ADMIN]"), "privileged dangerous-capability"),
    (devcontainer("", "--pid", "host"), "host-pid"),
    (
        devcontainer("mounts: ['src=${localEnv:HOME}${localEnv:USERPROFILE},dst=/h,type=bind']"),
        "home-mounted host-path",
    ),
    (
        devcontainer("mounts: [{type: bind, source: /var/run/docker.sock, target: /s}]"),
        "engine-socket host-path",
    ),
    (devcontainer("mounts: ['src=h-${devcontainerId},dst=/h']"), ""),
    (devcontainer("mounts: ['src=${localEnv:DATA},dst=/h,type=bind']"), "undecided"),
    (
        devcontainer("features: {'ghcr.io/devcontainers/features/docker-in-docker:2': {}}"),
        "privileged",
    ),
    (devcontainer("features: {'ghcr.io/devcontainers/features/node:1': {}}"), ""),
    (devcontainer("features: {'ghcr.io/other/features/node:1': {}}"), "undecided"),
    (
        devcontainer("image: 'mcr.microsoft.com/devcontainers/go:1'"),
        "dangerous-capability seccomp-off unpinned-image",
    ),
    (devcontainer("initializeCommand: {a: [sh, x]}, remoteUser: root"), "host-hook root-user"),
    (devcontainer("remoteEnv: {A: '${localEnv:GH_TOKEN}'}"), "secret-passed"),
    (devcontainer("appPort: 3000"), "host-port"),
    (devcontainer("appPort: ['3000:3000']"), "host-port port-on-every-interface"),
    # Agents' sandboxes.
    (claude(), WRITES),
    (claude("enabled: false"), "sandbox-off"),
    ({"permissions": {"allow": ["Bash(ls)"]}}, "sandbox-off"),
    (claude("filesystem: {disabled: true}"), f"sandbox-off {WRITES}"),
    (claude("excludedCommands: ['*']"), f"sandbox-off {WRITES}"),
    (claude("excludedCommands: [docker]"), f"unsandboxed-command {WRITES}"),
    (claude("allowUnsandboxedCommands: null"), f"escape-after-asking {WRITES}"),
    (
        claude("allowUnsandboxedCommands: null", "permissions: {allow: [Bash]}"),
        f"sandbox-off {WRITES}",
    ),
    (claude("", "permissions: {defaultMode: bypassPermissions}"), f"approvals-off {WRITES}"),
    (claude("", "permissions: {allow: [Edit]}"), f"approvals-off {WRITES}"),
    (claude("filesystem: {denyRead: [/root]}"), f"host-readable {WRITES}"),
    (claude("failIfUnavailable: null"), f"optional-isolation {WRITES}"),
    (claude("filesystem: {denyRead: ['~/.ssh']}"), f"host-readable {WRITES}"),
    (claude("filesystem: null", "permissions: {deny: ['Read(~/**)']}"), WRITES),
    (claude("", "permissions: {allow: ['Edit(/etc/**)']}"), WRITES),
    (
        claude("", "permissions: {allow: ['Edit(//etc/**)']}"),
        f"system-folder-mounted host-path {WRITES}",
    ),
    (claude("", "hooks: {Stop: [{hooks: [{command: x}]}]}"), f"host-hook {WRITES}"),
    (claude("enabledd: true"), f"undecided {WRITES}"),
    (srt(), ""),
    (srt("filesystem: {allowWrite: [., src/**]}"), WRITES),
    (srt("filesystem: {allowWrite: [.git/hooks]}"), "startup-file-writable host-path"),
    (srt("network: {allowedDomains: ['*.a.test', localhost]}"), "wildcard-host private-address"),
    (srt("network: {allowedDomains: null}"), "host-network"),
    (srt("network: {allowUnixSockets: [/var/run/docker.sock]}"), "engine-socket host-path"),
    (
        srt("network: {allowAllUnixSockets: true, httpProxyPort: 80}"),
        "any-socket sandbox-exception",
    ),
    (srt("enableWeakerNestedSandbox: true"), "sandbox-weakened"),
    (codex(), ""),
    (codex("sandbox_mode: danger-full-access"), "sandbox-off"),
    (codex("default_permissions: ':danger-full-access'"), "sandbox-off"),
    (codex("profiles: {a: {sandbox_mode: danger-full-access}}"), "sandbox-off"),
    (codex("sandbox_mode: read-only"), "host-readable"),
    (
        codex(f"{OPEN}, sandbox_workspace_write: {{network_access: true, writable_roots: [/a]}}"),
        f"host-readable host-network host-path {WRITES}",
    ),
    ('model = "a"', f"host-readable escape-after-asking secret-passed {WRITES}"),
    (codex("approval_policy: on-request, approvals_reviewer: auto_review"), "unsandboxed-command"),
    (codex("permissions: {p: {extends: q}, q: {filesystem: {':root': read}}}"), "host-readable"),
    (codex("permissions: {p: {extends: p}}"), "undecided"),
    (
        codex("permissions: {p: {network: {enabled: true, domains: {a.test: allow}}}}"),
        "host-network",
    ),
    (codex("permissions: {p: {network: {enabled: true}}}, features: {network_proxy: true}"), ""),
    (codex("shell_environment_policy: {inherit: all, ignore_default_excludes: false}"), ""),
    (codex("mcp_servers: {a: {command: a, env: {API_KEY: x}}}"), "host-hook secret-in-environment"),
    # Seccomp profiles.
    (seccomp(), ""),
    (seccomp("names: [unshare]"), "risky-system-call"),
    (seccomp("name: keyctl"), "risky-system-call"),
    (seccomp("names: [mount], includes: {caps: [CAP_SYS_ADMIN]}"), ""),
    (seccomp("names: [mount], excludes: {caps: [CAP_SYS_ADMIN]}"), "risky-system-call"),
    (seccomp(CLONE % 0x7E020000), ""),
    (seccomp(CLONE % 0x20000), "risky-system-call"),
    ({"defaultAction": "SCMP_ACT_LOG"}, "seccomp-off"),
]


def ids(findings):
    return {finding.rule.id for finding in findings}


@pytest.mark.parametrize(
    ("sample", "broken"), CASES, ids=[broken or "clean" for _, broken in CASES]
)
def test_a_sample_breaks_exactly_these_rules(audit, sample, broken):
    assert ids(audit(sample)) == set(broken.split())


def test_every_rule_has_a_sample_and_is_documented():
    known = sorted(rule.id for rule in rules.RULES)
    assert sorted({name for _, broken in CASES for name in broken.split()}) == known
    manual = (Path(__file__).parents[3] / "docs" / "audit.md").read_text()
    documented = re.findall(r"^\| `([a-z-]+)` \| (low|medium|high|critical) \|", manual, re.M)
    assert sorted(documented) == sorted((rule.id, rule.severity) for rule in rules.RULES)


def test_a_standard_picks_its_rules(audit):
    sample = pod("hostPID: true", "env: [{name: TOKEN, value: abc}]", "runAsUser: 0, x: 1")
    assert ids(audit(sample, "pss-baseline")) == {"host-pid", "undecided"}
    assert ids(audit(sample, "pss-restricted")) == {"host-pid", "root-user", "undecided"}
    assert ids(audit(sample, "fumehood")) == {"secret-in-environment", "undecided"}


@pytest.mark.parametrize("key", ["initContainers", "ephemeralContainers"])
def test_every_kind_of_container_counts(audit, key):
    sample = pod(f"{key}: [{{name: side, securityContext: {{privileged: true}}}}]")
    assert [f.subject for f in audit(sample, "pss-baseline")] == ["Pod/web container side"]


def test_pods_are_found_in_workloads_and_lists(audit):
    template = {"spec": pod("hostPID: true")["spec"]}
    job = {"spec": {"template": template}}
    items = [
        {"kind": "Service"},
        {"kind": "Deployment", **job},
        {"kind": "CronJob", "spec": {"jobTemplate": job}},
        {"kind": "PodList", "items": [template]},
    ]
    found = audit({"apiVersion": "v1", "kind": "List", "items": items})
    assert [f.subject for f in found] == ["Deployment", "CronJob", "Pod"]


def test_the_presets():
    worst = {
        name: {f.severity for f in judge(sources.read(name).subjects)}
        for name in ("restricted", "baseline", "privileged")
    }
    assert worst == {
        "restricted": set(),
        "baseline": {"low"},
        "privileged": {"low", "medium", "high"},
    }


def test_our_own_oci_config_is_read(audit):
    spec = replace(make_spec(), network="open")
    maps = IdMaps((IdRange(1000, 7),), (IdRange(1000, 8),))
    first = FirstProcess(("/guest",), 1000, 1000, (), maps, spec.seccomp)
    found = ids(audit(to_config(spec, plan_mounts(spec, Placement()), first, "root")))
    assert "host-network" in found
    assert not found & {"seccomp-off", "privilege-escalation", "host-pid"}
