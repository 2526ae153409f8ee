"""libuopd_runtime.so shares a process with frameworks that bring their own C++ libraries."""

import re
import subprocess
from pathlib import Path

import uopd


def test_the_runtime_needs_no_abseil_and_no_cpp_library():
    library = Path(uopd.__file__).with_name("libuopd_runtime.so")
    headers = subprocess.check_output(["objdump", "--private-headers", library], text=True)
    needed = set(re.findall(r"NEEDED\s+(ld|lib[^.]+)", headers))
    assert "libc" in needed
    assert needed <= {"ld", "libc", "libm", "libdl", "libpthread", "libgcc_s"}
