"""Finds names that break C++'s one-definition rule, which neither compiler nor linker reports.

Two headers may not define the same name, so one unit that includes them all must compile. A source
file may not define a type outside an unnamed namespace unless a header declares it: the clang-tidy
plugin checks that, and -Wmissing-prototypes does the same for functions.
"""

import subprocess
from pathlib import Path

from tools.lint import clang_tidy


def conflicts(headers: list[Path], flags: list[str]) -> str:
    """The compiler's complaints about the headers together; empty if it has none."""
    unit = "".join(f'#include "{header}"\n' for header in headers)
    command = ["clang++-19", *flags, "-fsyntax-only", "-"]
    result = subprocess.run(command, input=unit, capture_output=True, text=True, check=False)
    return result.stderr if result.returncode else ""


def check(headers: list[Path]) -> bool:
    found = conflicts(headers, clang_tidy.compiler_flags())
    print(found, end="")
    return not found
