"""Makes the running virtual environment hold this checkout's package and its dependencies.

Usage: python -m tools.python_environment GROUP...
"""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import Any

from pip._vendor.packaging.requirements import Requirement

PACKAGE_ROOT = Path("client/python")


def is_installed(requirement: str) -> bool:
    parsed = Requirement(requirement)
    if parsed.marker and not parsed.marker.evaluate():
        return True
    try:
        return parsed.specifier.contains(importlib.metadata.version(parsed.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def install_dependencies(project: dict[str, Any], groups: list[str]) -> None:
    extras = project["optional-dependencies"]
    wanted = list(project["dependencies"])
    for extra in ["tinygrad", *groups]:
        wanted += extras.get(extra, [])
    if missing := [each for each in dict.fromkeys(wanted) if not is_installed(each)]:
        print("Installing Python packages into .venv:", *missing, file=sys.stderr)
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if subprocess.run(pip + missing, check=False).returncode:
            sys.exit("pip could not install them.")


def link_package(project: dict[str, Any]) -> None:
    """An editable install by relative path, so checkouts can share one environment by symlink."""
    site_packages = Path(sysconfig.get_path("purelib"))
    (site_packages / "uopd.pth").write_text(os.path.relpath(PACKAGE_ROOT, site_packages) + "\n")
    metadata = PACKAGE_ROOT / "uopd.egg-info"
    metadata.mkdir(exist_ok=True)
    (metadata / "PKG-INFO").write_text(
        f"Metadata-Version: 2.1\nName: uopd\nVersion: {project['version']}\n"
    )
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in points.items())
            for group, points in project.get("entry-points", {}).items()
        )
    )


def main() -> None:
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    install_dependencies(project, sys.argv[1:])
    link_package(project)


if __name__ == "__main__":
    main()
