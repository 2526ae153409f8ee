"""The first part: says what the machine has, and fails if nothing else could run on it.

Usage: python -m tests.gpu.check.machine DEVICE
"""

import importlib.metadata
import os
import platform
import shutil
import subprocess
import sys

import torch

from tests.gpu.check.record import Record
from uopd import runtime
from uopd.device import Device
from uopd.user_daemon import find_program

PACKAGES = ("uopd", "torch", "pytest", "transformers", "timm", "torchvision")


def main(device: str) -> None:
    notes = [f"Python {platform.python_version()}"]
    notes += [f"{name} {importlib.metadata.version(name)}" for name in PACKAGES]
    notes.append(f"{len(os.sched_getaffinity(0))} cores")
    notes.append(f"C compiler {shutil.which('cc') or shutil.which('gcc') or 'absent'}")
    subprocess.run([find_program("uop"), "--help"], stdout=subprocess.DEVNULL, check=True)
    target, memory = runtime.host_target(), 0
    if device == "cuda":
        if not torch.cuda.is_available():
            sys.exit("PyTorch finds no NVIDIA GPU. --device=cpu rehearses the check without one.")
        gpu = torch.cuda.get_device_properties(0)
        target, memory = Device("cuda").target, gpu.total_memory
        notes.insert(0, f"{gpu.name}, {memory >> 30} GiB, CUDA {torch.version.cuda}")
    detail = ", ".join([target, *notes])
    Record.of_this_process().finish("machine", "passed", detail, target=target, memory=memory)


if __name__ == "__main__":
    main(*sys.argv[1:])
