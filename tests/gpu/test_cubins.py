"""Compiles tinygrad's graphs for sm_90 and reads the machine code. Nothing here runs on a GPU."""

import os
import struct
import subprocess
import sys
import sysconfig
from pathlib import Path

import grpc
import pytest

from tests.daemon_process import Daemon
from uopd.v1 import daemon_pb2, graph_pb2

PACKAGES = Path(sysconfig.get_path("purelib"))
NVRTC = next(PACKAGES.glob("nvidia/*/lib/libnvrtc.so.*"), None)
DISASSEMBLER = PACKAGES / "triton/backends/nvidia/bin/nvdisasm"

pytestmark = pytest.mark.skipif(
    NVRTC is None or not DISASSEMBLER.exists(),
    reason="needs NVRTC and nvdisasm, which PyTorch's CUDA build brings",
)

PROGRAM = """
import uopd
uopd.enable_tinygrad()
from tinygrad import Tensor, dtypes
x, w = (Tensor.empty(*shape, dtype=dtypes.{dtype}) for shape in [(256, 384), (384, 200)])
(x @ w).relu().softmax().realize()
"""


@pytest.fixture(scope="module")
def cuda_daemon(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(NVRTC.parent))
        with Daemon(tmp_path_factory.mktemp("daemon"), "--local_workers=0") as running:
            patch.undo()
            yield running


def cubins_in(program):
    start = program.find(b"\x7fELF")
    while start >= 0:
        segments, sections = struct.unpack_from("<QQ", program, start + 32)
        segment_size, segment_count, size, count = struct.unpack_from("<HHHH", program, start + 54)
        end = start + max(segments + segment_size * segment_count, sections + size * count)
        yield program[start:end]
        start = program.find(b"\x7fELF", end)


def machine_code(daemon, dtype, tf32, folder):
    settings = {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1", "UOPD_DUMP_GRAPHS": str(folder)}
    script = PROGRAM.format(dtype=dtype)
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)
    (path,) = folder.iterdir()
    request = daemon_pb2.CompileRequest(
        graph=graph_pb2.Graph.FromString(path.read_bytes()), target="sm_90", options={"tf32": tf32}
    )
    with grpc.insecure_channel(daemon.address) as channel:
        answer = channel.unary_unary("/uopd.v1.Daemon/Compile")(request.SerializeToString())
    text = ""
    for cubin in cubins_in(daemon_pb2.CompileResponse.FromString(answer).program):
        (folder / "kernel.cubin").write_bytes(cubin)
        text += subprocess.check_output([DISASSEMBLER, "-c", folder / "kernel.cubin"], text=True)
    return text


@pytest.mark.parametrize(
    "dtype,tf32,wanted",
    [
        ("float32", False, ["FFMA", "LDS.128"]),
        ("float32", True, ["HMMA.1688.F32.TF32"]),
        ("bfloat16", False, ["HMMA.16816.F32.BF16", "LDSM", "LDGSTS"]),
    ],
)
def test_a_contraction_has_its_instructions_and_no_spills(
    cuda_daemon, tmp_path, dtype, tf32, wanted
):
    text = machine_code(cuda_daemon, dtype, tf32, tmp_path)
    assert [name for name in wanted if name not in text] == []
    assert ("HMMA" in text) == (tf32 or dtype != "float32")
    assert " STL" not in text
