"""The commands that installing the package puts on PATH. Each becomes the program of its name."""

import os
import signal
import sys
from pathlib import Path


def _become(name: str) -> None:
    package = Path(__file__).resolve().parent
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for path in (package / "bin" / name, package / "../../../dist/bin" / name):
        if path.is_file():
            os.execv(path.resolve(), [name, *sys.argv[1:]])
    sys.exit(f"This copy of the uopd package has no {name}; ./dev build makes it.")


def uop() -> None:
    _become("uop")


def uopd() -> None:
    _become("uopd")


def worker() -> None:
    _become("uopd-worker")
