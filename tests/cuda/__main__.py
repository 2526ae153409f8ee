"""Runs a command with emulated NVIDIA GPUs, and a daemon of its own that compiles for them.

Fails if the command does, or if it broke one of CUDA's rules.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cuda import emulator
from tests.daemon_process import Daemon


def parse():
    parser = argparse.ArgumentParser("python -m tests.cuda", description=__doc__)
    add = parser.add_argument
    add("--gpus", default="sm_90", help="such as sm_80,sm_86:no_pools:memory=1048576")
    add("--asan", action="store_true", help="run under AddressSanitizer")
    add("--real-nvrtc", action="store_true", help="NVRTC must also accept each kernel")
    add("--without", action="append", default=[], choices=emulator.STANDS_IN_FOR)
    add("command", nargs=argparse.REMAINDER, help="`python` and `pytest` are this environment's")
    options = parser.parse_args()
    if not options.command:
        parser.error("there is no command")
    return options


def main():
    options = parse()
    program, *arguments = options.command
    aliases = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= emulator.environment(
            folder, options.gpus, options.real_nvrtc, options.without
        )
        with Daemon(Path(folder, "daemon"), "--local_workers=0") as daemon:
            variables = os.environ | {
                "UOPD_ADDRESS": daemon.address,
                "UOPD_STRICT": "1",
                "UOPD_TEST_DEVICE": "cuda",
            }
            if options.asan:
                variables |= emulator.address_sanitizer()
            status = subprocess.call([*aliases.get(program, [program]), *arguments], env=variables)
        log = Path(os.environ["CUDA_EMULATOR_LOG"])
        if log.exists():
            return f"The command broke CUDA's rules:\n{log.read_text()[:4000]}"
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
