"""What version managers need besides the folder that they put on PATH."""

import glob
import os
from collections.abc import Iterator, Sequence

from fumehood.policies.paths import within

# Each manager's variable -> the usual name of its folder. HOME differs in the sandbox, so the
# variable is set there.
_ROOTS = {
    "PYENV_ROOT": ".pyenv",
    "RBENV_ROOT": ".rbenv",
    "NODENV_ROOT": ".nodenv",
    "GOENV_ROOT": ".goenv",
    "NVM_DIR": ".nvm",
    "VOLTA_HOME": ".volta",
    "ASDF_DATA_DIR": ".asdf",
    "MISE_DATA_DIR": ".local/share/mise",
    "SDKMAN_DIR": ".sdkman",
    "ELAN_HOME": ".elan",
    "HOMEBREW_PREFIX": ".linuxbrew",
}
# A program on PATH -> (the variable that names its installations, their usual folder).
_COMPANIONS = {
    "rustup": ("RUSTUP_HOME", ".rustup"),
    "uv": ("UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
}
_CHOICES = ("PYENV_VERSION", "RBENV_VERSION", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT")


def root_of(folder: str, env: dict[str, str]) -> str | None:
    """The folder of the manager that owns a folder on PATH. Adds its variable to `env`."""
    for variable, usual in _ROOTS.items():
        before, found, _ = f"{folder}/".partition(f"/{usual}/")
        root = f"{before}/{usual}" if found else os.environ.get(variable, "").rstrip("/")
        if root and within(folder, root):
            env.setdefault(variable, root)
            return root
    return None


def companions(path: Sequence[str], home: str, env: dict[str, str]) -> Iterator[str]:
    """Folders off PATH that the programs on it need. Adds their variables to `env`."""
    env.update({name: os.environ[name] for name in _CHOICES if name in os.environ})
    for program, (variable, usual) in _COMPANIONS.items():
        folder = os.path.abspath(os.environ.get(variable) or f"{home}/{usual}")
        if os.path.isdir(folder) and any(os.access(f"{p}/{program}", os.X_OK) for p in path):
            env[variable] = folder
            yield folder
    # What `pip install --user` installed.
    if f"{home}/.local/bin" in path:
        for folder in glob.glob(f"{glob.escape(home)}/.local/lib/python3*"):
            env["PYTHONUSERBASE"] = f"{home}/.local"
            yield folder
