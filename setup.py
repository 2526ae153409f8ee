"""Puts the programs and the runtime library into the wheel. pyproject.toml says the rest."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py


class BuildWithPrograms(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # The package then uses what `./dev build` leaves in the checkout.
            return
        with tempfile.TemporaryDirectory() as scratch:
            release = Path(os.environ.get("UOPD_STAGED_RELEASE") or stage(Path(scratch)))
            package = Path(self.build_lib, "uopd")
            shutil.copytree(release / "python", package, dirs_exist_ok=True)
            for folder in ("bin", "lib", "licenses"):
                shutil.copytree(release / folder, package / folder)


def stage(scratch: Path) -> Path:
    environment = {**os.environ, "UOPD_BAZEL_OUTPUT": str(scratch / "bazel")}
    check = ["tools/setup.sh", "--check", "build", "package"]
    for command in (check, ["tools/package/stage.sh", str(scratch / "release")]):
        if subprocess.call(command, env=environment):
            sys.exit("uopd could not be built; the cause is above.")
    return scratch / "release"


class PlatformWheel(bdist_wheel):
    """For any Python, on the systems whose C library is as new as the one linked against."""

    def get_tag(self) -> tuple[str, str, str]:
        glibc = (os.environ.get("UOPD_STAGED_GLIBC") or platform.libc_ver()[1]).replace(".", "_")
        return "py3", "none", f"manylinux_{glibc}_{platform.machine()}"


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


# A new folder each time, so that no file of an earlier build reaches the wheel.
with tempfile.TemporaryDirectory() as build_folder:
    setup(
        cmdclass={"build_py": BuildWithPrograms, "bdist_wheel": PlatformWheel},
        distclass=NativeDistribution,
        options={"build": {"build_base": build_folder}},
    )
