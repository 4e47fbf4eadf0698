"""Maps the three source folders into one package, and builds the C programs with it."""

import shutil
import sys
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent / "scripts"))
import build_native

FOLDERS = {"fumehood": "sandbox", "fumehood.runtimes": "runtimes", "fumehood.policies": "policies"}


class BuildWithPrograms(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "fumehood")
        shutil.rmtree(package, ignore_errors=True)  # an earlier build's files must not be shipped
        super().run()
        packaged = package / "runtimes/guest/bin"
        build_native.build(build_native.IN_PLACE if self.editable_mode else packaged)


class PlatformWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """The programs are static, so they suit any Python and any libc."""
        systems = ["manylinux_2_17", "musllinux_1_1"]
        tags = [f"{system}_{machine}" for system in systems for machine in build_native.machines()]
        if not build_native.ON_LINUX:
            tags = ["macosx_10_9_universal2"]
        return "py3", "none", ".".join(sorted(tags))


setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["*", "presets/*"]},
    include_package_data=False,
    cmdclass={"build_py": BuildWithPrograms, "bdist_wheel": PlatformWheel},
)
