"""The environment in which a process finds the CUDA emulator in place of NVIDIA's libraries."""

import os
import subprocess
from pathlib import Path

from uopd.user_daemon import nvrtc_variables

LIBRARY = Path(__file__).parents[2] / "dist/emulator/libcuda.so.1"
# The names under which the product looks for what the emulator stands in for.
STANDS_IN_FOR = (
    "libcuda.so.1",
    "libnvrtc.so.13",
    "libnvrtc-builtins.so.13.0",
    "libcublasLt.so.12",  # Not 13, so that it is found even in a process that has PyTorch's.
    "libcudnn.so.9",
)


def environment(folder, gpus="sm_90", real_nvrtc=False, without=()):
    """The variables for both the daemon and its clients. `folder` must outlive them."""
    if not LIBRARY.exists():
        raise FileNotFoundError(f"{LIBRARY} is missing; run `./dev build emulator`")
    links = Path(folder, "libraries")
    links.mkdir()
    for name in set(STANDS_IN_FOR) - set(without):
        (links / name).symlink_to(LIBRARY)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "uopd-cuda-emulator")
    cache.mkdir(parents=True, exist_ok=True)
    variables = {
        "LD_LIBRARY_PATH": str(links),
        "CUDA_EMULATOR_CACHE": str(cache),
        "CUDA_EMULATOR_GPUS": gpus,
        "CUDA_EMULATOR_LOG": str(Path(folder, "violations")),
    }
    if real_nvrtc:
        installed = Path(nvrtc_variables()["LD_LIBRARY_PATH"].split(":")[-1])
        variables["CUDA_EMULATOR_REAL_NVRTC"] = str(next(installed.glob("libnvrtc.so.*")))
        variables["LD_LIBRARY_PATH"] += f":{installed}"  # For its builtins.
    return variables


def address_sanitizer():
    """The further variables that put a client, and the kernels that it loads, under the sanitizer."""
    name = f"libclang_rt.asan-{os.uname().machine}.so"
    runtime = subprocess.check_output(["clang-19", f"-print-file-name={name}"], text=True).strip()
    return {"LD_PRELOAD": runtime, "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1"}
