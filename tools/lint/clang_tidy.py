"""Runs clang-tidy on all cores, skipping files that have passed with the same inputs."""

import functools
import hashlib
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.lint import bazel, precompiled

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uopd-lint"
INCLUDE = re.compile(rb'^#include "([^"]+)"', re.MULTILINE)
GENERATED_ROOTS = [Path("bazel-bin"), Path("bazel-bin/proto")]
PLUGIN_SOURCE = Path(__file__).with_name("tidy_plugin.cc")
FLAGS = [
    "-xc++",
    "-std=c++20",
    "-Wall",
    "-Wextra",
    "-Wmissing-prototypes",
    "-Wno-missing-field-initializers",
    "-Wno-missing-designated-field-initializers",
    "-iquote.",
    *(f"-isystem{root}" for root in GENERATED_ROOTS),
]


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    candidates = [root / name for name in names for root in (Path(), *GENERATED_ROOTS)]
    return [path for path in candidates if path.is_file()]


def inputs_of(file: Path) -> set[Path]:
    """The file, and the project's written and generated headers that it includes."""
    found, pending = set(), [file]
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += direct_includes(each)
    return found


def run_tidy(file: Path, plugin: Path, flags: list[str]) -> subprocess.CompletedProcess[str]:
    options = ["--quiet", "--config-file=.clang-tidy", f"--load={plugin}", "--checks=uopd-*"]
    command = ["clang-tidy-19", *options, str(file), "--", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def build_plugin(plugin: Path, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        built = Path(scratch, "plugin.so")
        subprocess.check_call(
            ["clang++-19", *flags, "-shared", "-fPIC", PLUGIN_SOURCE, "-o", built]
        )
        built.replace(plugin)


def flags_with_headers(name: str, folder: Path, plugin: Path, flags: list[str]) -> list[str]:
    """Raises unless clang-tidy still sees planted faults with those headers and the plugin."""
    flags = flags + precompiled.build(name, folder, flags)
    faulty = folder / f"{name}.cc"
    faulty.write_text("namespace uopd { struct Exposed {}; int* Null() { return 0; } }")
    result = run_tidy(faulty, plugin, flags)
    expected = ("modernize-use-nullptr", "uopd-exposed-type", "missing-prototypes")
    if not all(finding in result.stdout for finding in expected):
        raise RuntimeError(f"clang-tidy misses a planted fault:\n{result.stdout}{result.stderr}")
    return flags


@functools.cache
def compiler_flags() -> list[str]:
    """Also builds the generated headers that these flags name."""
    if generated_headers := bazel.query(r"filter('\.(h|inc)$', kind('generated file', //...:*))"):
        bazel.build(generated_headers)
    llvm_headers = subprocess.check_output(["llvm-config-19", "--includedir"], text=True).strip()
    return [*FLAGS, f"-isystem{llvm_headers}"]


def check(files: list[Path]) -> bool:
    flags = compiler_flags()
    toolchain = subprocess.check_output(["clang-19", "--version"]) + PLUGIN_SOURCE.read_bytes()
    settings = toolchain + Path(".clang-tidy").read_bytes() + " ".join(flags).encode()
    # Not among the settings: the folder differs between checkouts, which share the stamps.
    flags = [*flags, f"-isystem{bazel.fetch('libvalkey') / 'include'}"]
    CACHE.mkdir(parents=True, exist_ok=True)
    plugin = CACHE / f"{hashlib.sha256(toolchain).hexdigest()}.so"
    if not plugin.exists():
        build_plugin(plugin, flags)

    def stamp_of(file: Path) -> Path:
        digest = hashlib.sha256(settings)
        for each in [file, *sorted(inputs_of(file))]:
            digest.update(bytes(each) + hashlib.sha256(each.read_bytes()).digest())
        return CACHE / digest.hexdigest()

    def passes(file: Path) -> bool:
        result = run_tidy(file, plugin, flags_by_set[sets[file]])
        if result.returncode:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        stamps[file].touch()
        return True

    # A header is checked with the sources that include it, and alone only if there are none.
    sources = [file for file in files if file.suffix == ".cc"]
    included = set().union(*map(inputs_of, sources))
    stamps = {file: stamp_of(file) for file in files if file in sources or file not in included}
    units = [file for file, stamp in stamps.items() if not stamp.exists()]
    units.sort(key=lambda file: -file.stat().st_size)
    sets = {file: precompiled.set_for(map(Path.read_bytes, inputs_of(file))) for file in units}
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(cores) as pool:
        names = list(set(sets.values()))
        built = pool.map(lambda name: flags_with_headers(name, Path(scratch), plugin, flags), names)
        flags_by_set = dict(zip(names, built, strict=True))
        return all(list(pool.map(passes, units)))
