"""Runs every formatter and linter on the files under the given paths, or on the whole tree."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from tools.lint import clang_tidy, fingerprint, one_definition


def project_files(paths: list[str]) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--", *paths]
    names = subprocess.check_output(command, text=True).split("\0")
    return sorted({Path(name) for name in names if Path(name).is_file()})


def is_shell_script(file: Path) -> bool:
    return file.suffix in ("", ".sh") and file.read_bytes().startswith(b"#!/usr/bin/env bash")


def is_python_test(file: Path) -> bool:
    return (
        "tests" in file.parts
        or file.name.startswith("test_")
        or file.name.endswith(("_test.py", "conftest.py"))
    )


def find_buildifier() -> str | None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return shutil.which("buildifier") or shutil.which("buildifier", path=cache / "uopd-tools/bin")


def tool(*command: str) -> Callable[[list[Path]], bool]:
    return lambda files: subprocess.call([*command, *map(str, files)]) == 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--fix", action="store_true", help="reformat, and run no slow check")
    options = parser.parse_args()
    files = project_files(options.paths)
    if not files:
        parser.error(f"no project files under {' '.join(options.paths)}")

    def having(*endings: str) -> list[Path]:
        return [file for file in files if file.name.endswith(endings)]

    cpp, python = having(".cc", ".h"), having(".py")
    ruff = [sys.executable, "-m", "ruff"]
    fix = options.fix
    checks = [
        (
            "clang-format",
            tool("clang-format-19", *(["-i"] if fix else ["--dry-run", "--Werror"])),
            cpp + having(".proto"),
        ),
        ("ruff check", tool(*ruff, "check", "-q", *(["--fix"] if fix else [])), python),
        ("ruff format", tool(*ruff, "format", "-q", *([] if fix else ["--diff"])), python),
        ("shellcheck", tool("shellcheck"), [file for file in files if is_shell_script(file)]),
    ]
    if buildifier := find_buildifier():
        mode = ["-mode=fix"] if fix else ["-mode=check", "-lint=warn"]
        # Bazel 4 has these rules built in, and no rule set to load them from.
        ignored = "-warnings=-native-cc-binary,-native-cc-library,-native-cc-test,-native-sh-test"
        run = tool(buildifier, *mode, *([] if fix else [ignored]))
        checks.append(("buildifier", run, having(".bazel", ".bzl", "WORKSPACE")))
    else:
        print("buildifier: skipped, as it is not installed")
    if not fix:
        checks += [
            (
                "mypy",
                tool(sys.executable, "-m", "mypy"),
                [file for file in python if not is_python_test(file)],
            ),
            ("fingerprint", fingerprint.check, [f for f in files if fingerprint.must_cover(f)]),
            ("one definition", one_definition.check, having(".h")),
            ("clang-tidy", clang_tidy.check, cpp),
        ]

    failures = 0
    for name, check, inputs in checks:
        if inputs:
            start = time.monotonic()
            passed = check(inputs)
            failures += not passed
            seconds = time.monotonic() - start
            outcome = "ok" if passed else "FAILED"
            print(f"{name}: {outcome} ({len(inputs)} files, {seconds:.0f} s)", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
