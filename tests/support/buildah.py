"""buildah, with a store of its own, as the builder to compare with."""

import subprocess
from pathlib import Path

_PROGRAMS = Path(__file__).parents[2] / "scripts" / "conda-programs"


class Buildah:
    def __init__(self, folder):
        self._prefix = Path(subprocess.check_output([_PROGRAMS], text=True).strip()).parent
        self._env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(folder)}
        self._env["CONTAINERS_HELPER_BINARY_DIR"] = str(self._prefix / "netavark")
        self._options = ["--root", folder / "store", "--runroot", folder / "run"]
        self._policy = ["--signature-policy", self._prefix / "etc/containers/policy.json"]

    def __call__(self, verb, *arguments):
        program = [self._prefix / "bin/buildah", *self._options, "--storage-driver", "overlay"]
        # In a mount namespace of its own, so that it leaves no mount behind.
        command = ["unshare", "--mount", *program, verb, *self._policy, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False, env=self._env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def build(self, context, tag, *options):
        limits = ["--ulimit", "nofile=1024:1024", "--ulimit", "nproc=1024:1024"]
        how = ["--isolation", "chroot", "--format", "docker", "--layers", "--pull=never", *limits]
        self("build", *how, *options, "--tag", tag, context)
