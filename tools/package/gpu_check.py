"""Builds the GPU check's archive: tests, and the packages that a bare GPU machine may lack.

Usage: python -m tools.package.gpu_check WHEEL ARCHIVE
"""

import lzma
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from pathlib import Path

LIMIT_MIB = 60  # With the wheel.
PYTHONS = ("3.11", "3.12", "3.13")
# PyTorch's OpInfo imports this, and PyTorch does not install it.
TEST_PACKAGES = ("expecttest",)
TESTS = ("conftest.py", "pyproject.toml", "tests/**/*.py")


def add_packages(folder: Path, downloads: Path) -> None:
    """The wheels for each Python unpack into one folder, as their native files' names differ."""
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    # Their one other dependency, typing-extensions, is also PyTorch's.
    pip += ["--no-deps", "--only-binary=:all:", f"--dest={downloads}"]
    pip += [f"--platform=manylinux{each}_{platform.machine()}" for each in ("2014", "_2_28")]
    for version in PYTHONS:
        wanted = [f"--python-version={version}", *project["dependencies"], *TEST_PACKAGES]
        subprocess.run(pip + wanted, check=True)
    releases = {tuple(wheel.name.split("-")[:2]) for wheel in downloads.iterdir()}
    if len(releases) != len({name for name, _ in releases}):
        sys.exit(f"These Pythons get different releases of a package: {sorted(releases)}")
    for wheel in downloads.iterdir():
        with zipfile.ZipFile(wheel) as files:
            files.extractall(folder)


def add_tests(folder: Path) -> None:
    for pattern in TESTS:
        for file in Path().glob(pattern):
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder / file)
    # As a regular package, it cannot be hidden by some other `tests` that the machine has.
    (folder / "tests/__init__.py").touch()


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main(wheel: Path, archive: Path) -> None:
    # gRPC's builds have most of their 17 MB in common, which a window larger than that finds.
    filters = [
        {"id": lzma.FILTER_X86},
        {"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 32 << 20},
    ]
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as output:
        folder = Path(scratch, "files")
        add_packages(folder / "packages", Path(scratch, "downloads"))
        add_tests(folder)
        output.write(Path(__file__).with_name("gpu_check_launcher.py"), "__main__.py")
        output.writestr("wheel", wheel.name)
        with (
            output.open("files.tar.xz", "w") as stream,
            lzma.open(stream, "w", filters=filters) as compressed,
            tarfile.open(fileobj=compressed, mode="w|") as files,
        ):
            files.add(folder, ".", filter=without_owner)
    if wheel.stat().st_size + archive.stat().st_size > LIMIT_MIB << 20:
        sys.exit(f"{wheel} and {archive} are over {LIMIT_MIB} MiB together.")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
