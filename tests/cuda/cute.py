"""Layouts from NVIDIA's CuTe, which are a source independent of the emulator and of the product."""

import hashlib
import importlib.metadata
import json
import os
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

_PACKAGES = Path(sysconfig.get_path("purelib"))
# CuTe includes CUDA's headers, which PyTorch's dependencies bring.
_INCLUDES = [
    "cutlass_library/source/include",
    "nvidia/cu13/include",
    "nvidia/cu13/include/cccl",
    "triton/backends/nvidia/include",
]
_PRINT = r"""
#include <cstdio>
using namespace cute;
template <typename Layout>
void Print(Layout layout) {
  std::printf("[");
  for (int i = 0; i < size<0>(layout); ++i) {
    for (int j = 0; j < size<1>(layout); ++j)
      std::printf("%s%d", j > 0 ? "," : i > 0 ? "],[" : "[", int(layout(i, j)));
  }
  std::printf("]]\n");
}
"""


def output_of(source):
    """What a program that uses CuTe prints."""
    inputs = source + importlib.metadata.version("nvidia-cutlass")
    kept = Path(os.environ["CUDA_EMULATOR_CACHE"], hashlib.sha256(inputs.encode()).hexdigest())
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            flags = ["-std=c++17", "-w", *(f"-I{_PACKAGES / each}" for each in _INCLUDES)]
            program, tables = Path(folder, "print"), Path(folder, "tables")
            command = ["clang++-19", *flags, "-xc++", "-", "-o", program]
            subprocess.run(command, input=source, text=True, check=True)
            tables.write_bytes(subprocess.check_output([program]))
            tables.replace(kept)
    return kept.read_text()


def layouts(headers, types):
    """Each of CuTe's layout types of two modes, such as thread and value, as a table of its indices."""
    source = "".join(f"#include <{header}>\n" for header in headers) + _PRINT
    source += "int main() {\n" + "".join(f"Print({each}{{}});\n" for each in types) + "}\n"
    lines = output_of(source).splitlines()
    return {each: np.array(json.loads(line)) for each, line in zip(types, lines, strict=True)}
