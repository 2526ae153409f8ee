"""The `__main__.py` of the GPU check's archive. Unpacks it and the wheel, and runs the check.

Nothing is installed, so the machine needs no pip, and nothing but the results stays behind.
"""

import os
import signal
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as own:
        wheel = archive.with_name(own.read("wheel").decode())
        if not wheel.is_file():
            sys.exit(f"Put {wheel.name} in the same folder as {archive.name}.")
        with own.open("files.tar.xz") as stream, tarfile.open(fileobj=stream, mode="r|xz") as files:
            files.extraction_filter = lambda member, path: member  # It is as trusted as this code.
            files.extractall(folder)
    native = list(folder.glob("packages/grpc/_cython/cygrpc.*.so"))
    if f"cygrpc{sysconfig.get_config_var('EXT_SUFFIX')}" not in [file.name for file in native]:
        built_for = ", ".join(sorted(file.name.split(".")[1] for file in native))
        sys.exit(f"The archive has gRPC for {built_for}, and not for {sys.executable}.")
    with zipfile.ZipFile(wheel) as files:
        for member in files.infolist():
            os.chmod(files.extract(member, folder / "packages"), member.external_attr >> 16 & 0o777)


def main() -> int:
    with tempfile.TemporaryDirectory(prefix="uopd-check-") as scratch:
        unpack(Path(__file__).parent, Path(scratch))
        paths = [scratch, f"{scratch}/packages", os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        # With -P, a folder named `tests` in the current one does not hide the archive's.
        command = [sys.executable, "-P", "-m", "tests.gpu.check", *sys.argv[1:]]
        with subprocess.Popen(command, env=environment) as check:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda number, _: check.send_signal(number))
        return check.returncode


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (OSError, zipfile.BadZipFile) as error:
        sys.exit(f"Cannot unpack the check: {error}")
