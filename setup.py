"""Maps the three source folders into one package, and builds the C programs with it."""

import shutil
import sys
from pathlib import Path

from setuptools import Command, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent / "scripts"))
import build_native

FOLDERS = {"fumehood": "sandbox", "fumehood.runtimes": "runtimes", "fumehood.policies": "policies"}
# On Linux, `fumehood` is a C program that runs this script for all but a plain `exec`.
PYTHON_COMMAND = "fumehood-python" if build_native.ON_LINUX else "fumehood"


class BuildWithPrograms(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "fumehood")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build's files must not be shipped
        super().run()
        packaged = package / "runtimes/guest/bin"
        build_native.build(build_native.IN_PLACE if self.editable_mode else packaged)


class BuildClient(Command):
    """Takes the place of `build_scripts`: the one script is a C program."""

    def initialize_options(self) -> None:
        self.build_dir = self.force = self.executable = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return self.distribution.scripts

    def run(self) -> None:
        build_native.build_client(Path(self.build_dir, "fumehood"))


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The programs are static, so they suit any Python and any libc."""
        systems = ["manylinux_2_17", "musllinux_1_1"]
        tags = ["macosx_10_9_universal2"]
        if build_native.ON_LINUX:
            tags = [f"{system}_{build_native.host_machine()}" for system in systems]
        return "py3", "none", ".".join(sorted(tags))


setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["*", "presets/*"]},
    include_package_data=False,
    scripts=["runtimes/client/src/main.c"] if build_native.ON_LINUX else [],
    entry_points={
        "console_scripts": [f"{PYTHON_COMMAND} = fumehood.cli.main:main"],
        "inspect_ai": ["fumehood = fumehood.integrations.inspect_ai"],
        "pytest11": ["fumehood = fumehood.integrations.pytest_plugin"],
    },
    cmdclass={
        "build_py": BuildWithPrograms,
        "build_scripts": BuildClient,
        "bdist_wheel": PlatformWheel,
    },
)
