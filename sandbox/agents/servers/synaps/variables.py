"""The environment variables that fumehood needs, and that synaps does not pass to an extension.

A manifest can ask for one as a `config` entry with `secret_env`, and `initialize` then brings it.
"""

import fnmatch
import os
import re

from fumehood.agents.jsonrpc.framing import Message
from fumehood.base.settings.inputs import variable_of
from fumehood.base.settings.resolved import CONFIG_FIELDS
from fumehood.capabilities.network.variables import TRUST_VARIABLES
from fumehood.policies.model import Policy

PREFIX = "env_"  # of their config keys

_INHERITED = ("PATH", "HOME", "LANG", "TERM", "XDG_RUNTIME_DIR")
_SETTINGS = (
    *map(variable_of, (*CONFIG_FIELDS, "ceiling", "debug")),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "TMPDIR", "TZ", "TZDIR"),
    *("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "CONTAINER_HOST"),
    *("DOCKER_TLS", "DOCKER_TLS_VERIFY", "DOCKER_CERT_PATH"),
    *("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *TRUST_VARIABLES,
    # By these, a sandbox finds the user's toolchains.
    *("VIRTUAL_ENV", "CONDA_PREFIX", "JAVA_HOME", "GOROOT", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN"),
    *("PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "NODENV_ROOT", "GOENV_ROOT"),
    *("NVM_DIR", "VOLTA_HOME", "ASDF_DATA_DIR", "MISE_DATA_DIR", "SDKMAN_DIR", "ELAN_HOME"),
    *("HOMEBREW_PREFIX", "UV_PYTHON_INSTALL_DIR"),
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# synaps refuses to load a manifest that asks for its own credentials, and reads no lower-case name.
_WITHHELD = re.compile(
    r".*[a-z].*|SYNAPS_.*|.*_API_KEY|(HTTPS?|ALL|NO)_PROXY"
    r"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN)"
)


def of_settings() -> list[str]:
    # Imported late, because only making a manifest needs the Kubernetes settings.
    from fumehood.runtimes.kubernetes import settings  # noqa: PLC0415

    keys = settings.KubernetesSettings.model_fields
    return [*_SETTINGS, *(settings.PREFIX + key.upper() for key in keys)]


def of_policy(policy: Policy) -> list[str]:
    """Those that a policy passes in or takes secrets from. A pattern stands for those set now."""
    names = [secret.from_env for secret in policy.secrets.values()]
    for pattern in policy.environment.pass_:
        names += [pattern, *fnmatch.filter(os.environ, pattern)]
    return [name for name in names if _NAME.fullmatch(name) and name not in _INHERITED]


def config_entry(name: str) -> Message:
    asked = {} if _WITHHELD.fullmatch(name) else {"secret_env": name}
    return {"key": PREFIX + name, "description": f"The variable {name}", **asked}


def advice_on_withheld(plugin: str, names: list[str]) -> list[str]:
    """How to give each of `names` that is set here, and that synaps will keep to itself."""
    return [
        f"synaps does not pass on {name}. To give it to fumehood, start synaps with "
        f"SYNAPS_EXTENSION_{f'{plugin}_{PREFIX}{name}'.upper()} set to the same value."
        for name in names
        if _WITHHELD.fullmatch(name) and (os.environ.get(name) or os.environ.get(name.lower()))
    ]


def adopt(config: object) -> None:
    """Set the variables that `initialize` has brought."""
    for key, value in config.items() if isinstance(config, dict) else ():
        if key.startswith(PREFIX) and isinstance(value, str):
            os.environ[key.removeprefix(PREFIX)] = value
