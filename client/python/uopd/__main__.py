"""Runs an unmodified tinygrad program through the daemon.

Usage: python -m uopd SCRIPT [ARGUMENT...]
       python -m uopd -m MODULE [ARGUMENT...]
       python -m uopd -c CODE [ARGUMENT...]
"""

import os
import sys
from pathlib import Path

from uopd import settings
from uopd.errors import SettingsError


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    try:
        settings.current()
    except SettingsError as error:
        print(f"uopd: {error}", file=sys.stderr)
        return 2
    # Starting Python afresh leaves argv, sys.path, tracebacks and exit codes exactly as they would
    # be, and the program's own subprocesses, such as a launcher's ranks, use the daemon too.
    startup = str(Path(__file__).resolve().with_name("startup"))
    inherited = os.environ.get("PYTHONPATH")
    os.environ["PYTHONPATH"] = os.pathsep.join([startup, inherited]) if inherited else startup
    interpreter_options = sys.orig_argv[1 : len(sys.orig_argv) - len(arguments) - 1]
    if interpreter_options and (last := interpreter_options[-1]).endswith("m"):
        interpreter_options[-1:] = [] if last == "-m" else [last[:-1]]  # As in "-um uopd".
    if sys.flags.ignore_environment or sys.flags.no_site:
        print("uopd: cannot run under -E, -I or -S; call uopd.enable_tinygrad()", file=sys.stderr)
        return 2
    os.execv(sys.executable, [sys.executable, *interpreter_options, *arguments])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
