"""What tests need beyond Python and a C compiler. Without it they are skipped, which fails CI."""

import functools
import os
import re
import shutil
import tempfile
import warnings

import pytest

from fumehood import SandboxConfig, SandboxContext, StartError
from fumehood.runtimes.landlock import kernel

# A pattern for a test's id, and its needs: root, limits (delegated cgroups), landlock, programs.
NEEDS = {
    r"test_limits.py::.*(memory|hog|cpu)": "limits",
    r"sandbox/(extensions/|checks/test_verify|cli/test_policy_verify)": "limits",
    r"test_detached.py::test_the_(command_line|whole_api)": "limits",
    r"test_forward.py::test_it_reaches|test_proxy.py::test_other_modes": "limits",
    r"test_docs.py::.*(processes.md-sh|extension)": "limits",
    r"test_image_roots.py::test_(a_device|root_may)|kubernetes/test_(relay|api_server)": "root",
    r"kubernetes/test_api_server": "micromamba openssl curl ip",
    r"test_(patch|diff|changes|review|held_names|in_a_sandbox|shell_input).py": "git",
    r"test_network_clients.py": "git",
    **{rf"test_network_clients.py.*\[{name}\b": name for name in ("cargo", "go", "mvn", "wget")},
    r"test_network_clients.py.*\[apt": "apt-get",
    r"test_network_clients.py.*ssh": "ssh",
    r"::test_(a_|the_hosts_)?git|test_workspace_facts.py": "git",
    r"test_(git_parity|beside_the_person|held\w*|differential|planting|workspace_\w+).py": "git",
    r"runtimes/git/|test_(remote_workspace|as_ordinary_user|deleted_names).py": "git",
    r"test_walkthroughs.py.*(coding|security)": "git",
    r"test_git_(review\w*|ignoring|diff).py": "git",
    r"test_git_parity.py::.*lfs": "git-lfs",
    r"test_doctor_starts_every_runtime|test_auto_passes_over": "crun runc runsc",
    **{rf"\[.*\b{runtime}\b": runtime for runtime in ("crun", "runc", "runsc")},
    r"test_synaps.py::test_the_editor_changes": "limits",
    r"test_(secrets|proxy|forward|network|network_clients).py|test_an_incident": "curl",
    r"test_network_clients.py|test_mcp.py::.*node": "node npm",
    r"test_shell_input.py": "less vi",
    r"test_explaining.py.*node": "node",
    r"test_explaining.py.*bwrap|by_an_outer_sandbox": "bwrap",
    r"test_(any_program|mcp_asking).py": "curl",
    r"test_own_limits.py": "limits",
    r"\[.*\blandlock\b|runtimes/landlock/": "landlock",
    r"test_scratch_bound.py::.*(not_memory|dev_shm)": "limits",
    r"test_own_limits.py::test_java": "java javac",
    r"test_own_limits.py::test_node": "node",
    r"test_own_limits.py::test_go": "go",
    r"test_users_with_and_without": "newuidmap",
    r"test_host_ids.py|test_forward_callers.py": "root",
    r"test_live_(changes|network).py": "curl",
    r"test_registry.py": "openssl docker-registry",
    r"test_like_buildah.py|test_a_python_that_lacks": "root micromamba",
    r"test_untrusted_builds.py|compose/test_running.py": "openssl git",
    r"compose/test_running.py::.*(users|changed_its_user)|test_an_engine_loads": "root",
}


@functools.cache
def _has(need):
    if need == "root":
        return os.geteuid() == 0
    if need == "landlock":
        return isinstance(kernel.abi(), int)
    if need != "limits":
        return bool(shutil.which(need, path=f"{os.environ['PATH']}:/usr/sbin"))
    with tempfile.TemporaryDirectory() as state, warnings.catch_warnings(action="ignore"):
        config = SandboxConfig(policy="baseline", runtime="builtin", image=None, state_dir=state)
        try:
            with SandboxContext(config) as box:
                return box.enforcement["limits.memory"].enforced
        except StartError:  # namespaces are refused here; `auto` would try the machine's engines
            return False


def skip_unless_met(test_id):
    for pattern, needs in NEEDS.items():
        if re.search(pattern, test_id):
            for need in needs.split():
                if not _has(need):
                    pytest.skip(f"needs {need}")
