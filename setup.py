"""Maps the three source folders into one package, and builds the C programs with it."""

import sys
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

sys.path.insert(0, str(Path(__file__).parent / "scripts"))
import build_native

FOLDERS = {"fumehood": "sandbox", "fumehood.runtimes": "runtimes", "fumehood.policies": "policies"}


class BuildWithPrograms(build_py):
    def run(self) -> None:
        super().run()
        packaged = Path(self.build_lib, "fumehood/runtimes/guest/bin")
        build_native.build(build_native.IN_PLACE if self.editable_mode else packaged)


setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"": ["py.typed", "*.pyi", "*.toml", "presets/*.toml"]},
    cmdclass={"build_py": BuildWithPrograms},
)
