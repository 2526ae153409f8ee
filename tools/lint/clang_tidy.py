"""Runs clang-tidy on all cores, skipping files that have passed with the same inputs."""

import functools
import hashlib
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.lint import bazel

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uopd-lint"
INCLUDE = re.compile(rb'^#include "([^"]+)"', re.MULTILINE)
FLAGS = [
    "-xc++",
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wno-missing-field-initializers",
    "-Wno-missing-designated-field-initializers",
    "-iquote.",
    "-isystembazel-bin",
]


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    candidates = [root / name for name in names for root in (Path(), Path("bazel-bin"))]
    return [path for path in candidates if path.is_file()]


def inputs_of(file: Path) -> set[Path]:
    """The file, and the project's written and generated headers that it includes."""
    found, pending = set(), [file]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += direct_includes(each)
    return found


def tidy(file: Path, flags: list[str], settings: bytes) -> bool:
    digest = hashlib.sha256(settings)
    for each in [file, *sorted(inputs_of(file))]:
        digest.update(bytes(each) + hashlib.sha256(each.read_bytes()).digest())
    stamp = CACHE / digest.hexdigest()
    if stamp.exists():
        return True
    command = ["clang-tidy-19", "--quiet", str(file), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        print(result.stdout or result.stderr, end="", flush=True)
        return False
    stamp.touch()
    return True


def check(files: list[Path]) -> bool:
    if generated_headers := bazel.query(r"filter('\.h$', kind('generated file', //...:*))"):
        bazel.build(generated_headers)
    llvm_headers = subprocess.check_output(["llvm-config-19", "--includedir"], text=True).strip()
    flags = [*FLAGS, f"-isystem{llvm_headers}"]
    settings = subprocess.check_output(["llvm-config-19", "--version"])
    settings += Path(".clang-tidy").read_bytes() + " ".join(flags).encode()
    CACHE.mkdir(parents=True, exist_ok=True)

    # A header is checked with the sources that include it, and alone only if there are none.
    sources = [file for file in files if file.suffix == ".cc"]
    included = set().union(*map(inputs_of, sources))
    units = sources + [file for file in files if file not in included]
    units.sort(key=lambda file: -file.stat().st_size)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(lambda file: tidy(file, flags, settings), units)))
