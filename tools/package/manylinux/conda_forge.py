"""Installs packages from conda-forge into a folder, as for a machine with glibc 2.28.

Usage: python -m tools.package.manylinux.conda_forge FOLDER PACKAGE...
"""

import asyncio
import os
import sys

import rattler


async def install(folder: str, packages: list[str]) -> None:
    os.environ["CONDA_OVERRIDE_GLIBC"] = "2.28"
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
    await rattler.install(records, folder, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # Rattler's threads can abort an interpreter that is shutting down.
