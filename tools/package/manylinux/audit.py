"""Fails if auditwheel finds that a wheel needs a newer system than its manylinux tag promises.

Usage: python -m tools.package.manylinux.audit WHEEL
"""

import json
import re
import subprocess
import sys


def glibc_of(tag: str) -> tuple[int, int] | None:
    match = re.search(r"manylinux_(\d+)_(\d+)_", tag)
    return (int(match[1]), int(match[2])) if match else None


def main(wheel: str) -> None:
    show = [sys.executable, "-m", "auditwheel", "show", wheel]
    tag = json.loads(subprocess.check_output([*show, "--json"]))["overall_tag"]
    needed, promised = glibc_of(tag), glibc_of(wheel.rpartition("-")[2])
    if needed is None or promised is None or needed > promised:
        subprocess.run(show, check=False)
        sys.exit(f"{wheel} does not keep to its tag: auditwheel gives it {tag}.")
    print(f"auditwheel: consistent with {tag}")


if __name__ == "__main__":
    main(sys.argv[1])
