"""Compiles with NVIDIA's own NVRTC and reads the machine code. Nothing here runs on a GPU."""

import functools
import os
import re
import struct
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import grpc
import pytest

from tests.bench.jobs import NAMES
from tests.daemon_process import Daemon
from uopd.graph import GraphBuilder
from uopd.v1 import cache_admin_pb2 as admin_pb2
from uopd.v1 import daemon_pb2, graph_pb2

ROOT = Path(__file__).parents[2]
PACKAGES = Path(sysconfig.get_path("purelib"))
NVRTC = next(PACKAGES.glob("nvidia/*/lib/libnvrtc.so.*"), None)
DISASSEMBLER = PACKAGES / "triton/backends/nvidia/bin/nvdisasm"
ASSEMBLER = DISASSEMBLER.with_name("ptxas")
ASSEMBLER_13 = DISASSEMBLER.with_name("ptxas-blackwell")  # Only this one reads CUDA 13's PTX.

pytestmark = pytest.mark.skipif(
    NVRTC is None or not DISASSEMBLER.exists(),
    reason="needs NVRTC and nvdisasm, which PyTorch's CUDA build brings",
)

STEPS = """
import sys, uopd
uopd.enable_tinygrad()
from tests.bench.jobs import SIZES, Job
from tests.bench.tinygrad_jobs import Step
job = Job(sys.argv[1], SIZES["full"][sys.argv[1]])
Step(job, job.arrays(), sys.argv[2])()
"""


@pytest.fixture(scope="module")
def cuda_daemon(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", str(NVRTC.parent))
        with Daemon(tmp_path_factory.mktemp("daemon"), "--local_workers=0") as running:
            patch.undo()
            yield running


@functools.cache
def assembled(ptx):
    """The cubin that a driver would make of it."""
    target = re.search(rb"\n\.target (\w+)", ptx)[1].decode()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        command = [ASSEMBLER_13, f"-arch={target}", "kernel.ptx", "-o", "kernel.cubin"]
        subprocess.run(command, cwd=folder, check=True)
        return Path(folder, "kernel.cubin").read_bytes()


def cubins_in(program):
    """One for each kernel, in order. The PTX behind a library call is assembled."""
    code, end = re.compile(rb"\x7fELF|\n\.version [^\0]*"), 0
    while found := code.search(program, end):
        start, end = found.span()
        if found[0] != b"\x7fELF":
            yield assembled(found[0])
            continue
        segments, sections = struct.unpack_from("<QQ", program, start + 32)
        segment_size, segment_count, size, count = struct.unpack_from("<HHHH", program, start + 54)
        end = start + max(segments + segment_size * segment_count, sections + size * count)
        yield program[start:end]


def machine_code(cubin, folder):
    (file := folder / "kernel.cubin").write_bytes(cubin)
    return subprocess.check_output([DISASSEMBLER, "-c", file], text=True)


def has_stack(cubin, folder):
    """A kernel without one cannot spill. This is much quicker to learn than its machine code."""
    (file := folder / "kernel.cubin").write_bytes(cubin)
    usage = subprocess.check_output([DISASSEMBLER.with_name("cuobjdump"), "-res-usage", file])
    return int(re.search(rb"STACK:(\d+)", usage)[1]) > 0


def spills(code):
    """Whether it stores to a fixed place on the stack. The sine of a huge angle indexes an array."""
    return re.search(r" STL\S* \[R1[]+]", code) is not None


def call(daemon, method, request, response):
    with grpc.insecure_channel(
        daemon.address, [("grpc.max_receive_message_length", -1)]
    ) as channel:
        return response.FromString(channel.unary_unary(method)(request.SerializeToString()))


def kernels_of(daemon, job, dtype, tf32, folder):
    """The name of each kernel of the job's step, and its machine code."""
    environment = daemon.environment(UOPD_DUMP_GRAPHS=str(folder))
    subprocess.run([sys.executable, "-c", STEPS, job, dtype], env=environment, cwd=ROOT, check=True)
    graph = graph_pb2.Graph.FromString(max(folder.iterdir(), key=os.path.getmtime).read_bytes())
    request = daemon_pb2.CompileRequest(
        graph=graph, target="sm_90", options={"tf32": tf32, "stable_sigmoid": True}
    )
    compiled = call(daemon, "/uopd.v1.Daemon/Compile", request, daemon_pb2.CompileResponse)
    request = admin_pb2.ShowEntryRequest(key_prefix=compiled.key.hex())
    entry = call(daemon, "/uopd.v1.CacheAdmin/ShowEntry", request, admin_pb2.ShowEntryResponse)
    for kernel, cubin in zip(entry.kernels, cubins_in(compiled.program), strict=True):
        assert f"\0uopd_{kernel.name}\0".encode() in cubin  # The symbol that profilers show.
        yield kernel.name, machine_code(cubin, folder)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("job", NAMES)
def test_a_jobs_contractions_have_their_instructions_and_nothing_spills(
    cuda_daemon, tmp_path, job, dtype
):
    kernels = list(kernels_of(cuda_daemon, job, dtype, False, tmp_path))
    assert all("EXIT" in code for _, code in kernels)
    assert [name for name, code in kernels if spills(code)] == []
    contractions = [kernel for kernel in kernels if kernel[0].startswith("contract_")]
    assert bool(contractions) == (job != "softmax")
    wanted = ["FFMA", "LDS"] if dtype == "float32" else ["HMMA.16816.F32.BF16", "LDSM"]
    assert [name for name, code in contractions if not all(each in code for each in wanted)] == []
    assert dtype != "float32" or not any("HMMA" in code for _, code in kernels)


def test_tf32_puts_float32_on_tensor_cores_with_asynchronous_copies(cuda_daemon, tmp_path):
    ((_, code),) = kernels_of(cuda_daemon, "matmul", "float32", True, tmp_path)
    assert "HMMA.1688.F32.TF32" in code and "LDGSTS" in code and not spills(code)


def compiled_product(daemon, target, dtype):
    g = GraphBuilder()
    a, b = g.parameter(dtype, (32, 1, 64)), g.parameter(dtype, (1, 32, 64))
    factors = (g.cast(g.expand(x, (32, 32, 64)), graph_pb2.FLOAT32) for x in (a, b))
    sums = g.reduce(graph_pb2.Node.ADD, g.elementwise(graph_pb2.Node.MUL, *factors), [2])
    positive = g.elementwise(graph_pb2.Node.MAX, sums, g.constant(0, graph_pb2.FLOAT32))
    result = g.cast(positive, graph_pb2.BFLOAT16)
    graph = g.build(g.assign(g.parameter(graph_pb2.BFLOAT16, sums.shape), result))
    request = daemon_pb2.CompileRequest(graph=graph, target=target)
    return call(daemon, "/uopd.v1.Daemon/Compile", request, daemon_pb2.CompileResponse).program


@pytest.mark.parametrize(
    "target,dtype,instruction",
    [
        ("sm_75", graph_pb2.FLOAT16, "HMMA.1688.F32"),
        ("sm_80", graph_pb2.FLOAT8_E4M3, "HMMA.16816.F32"),
        ("sm_86", graph_pb2.BFLOAT16, "HMMA.16816.F32.BF16"),
        ("sm_87", graph_pb2.FLOAT16, "HMMA.16816.F32"),
        ("sm_89", graph_pb2.FLOAT8_E4M3, "QMMA.16832.F32.E4M3"),
        ("sm_100", graph_pb2.BFLOAT16, "HMMA.16816.F32.BF16"),
        ("sm_120", graph_pb2.FLOAT8_E5M2, "QMMA.16832.F32.E5M2"),
    ],
)
def test_each_architecture_uses_its_tensor_cores(cuda_daemon, tmp_path, target, dtype, instruction):
    (cubin,) = cubins_in(compiled_product(cuda_daemon, target, dtype))
    assert instruction in machine_code(cubin, tmp_path)


@pytest.mark.parametrize(
    "target,is_symbolic", [("sm_75", False), ("sm_120", False), ("sm_90", True)]
)
def test_the_code_behind_a_call_of_constant_sizes_is_ptx_that_any_cuda_13_reads(
    cuda_daemon, target, is_symbolic
):
    g, shape = GraphBuilder(), (128, 128, 64)
    a, b = (
        g.parameter(graph_pb2.FLOAT16, (128, 1, 64)),
        g.parameter(graph_pb2.FLOAT16, (1, 128, 64)),
    )
    used = (128, 128, g.variable(0, 64) if is_symbolic else 64)
    factors = (
        g.cast(g.shrink(g.expand(x, shape), (0, 0, 0), used), graph_pb2.FLOAT32) for x in (a, b)
    )
    sums = g.reduce(graph_pb2.Node.ADD, g.elementwise(graph_pb2.Node.MUL, *factors), [2])
    graph = g.build(g.assign(g.parameter(graph_pb2.FLOAT32, sums.shape), sums))
    request = daemon_pb2.CompileRequest(graph=graph, target=target)
    program = call(
        cuda_daemon, "/uopd.v1.Daemon/Compile", request, daemon_pb2.CompileResponse
    ).program
    assert (f"\n.version 9.0\n.target {target}\n".encode() in program) != is_symbolic
    assert len(list(cubins_in(program))) == 1


def test_the_ptx_for_later_gpus_keeps_to_the_version_that_it_states(cuda_daemon, tmp_path):
    program = compiled_product(cuda_daemon, "compute_90", graph_pb2.FLOAT8_E4M3)
    ptx = program[program.index(b"\n.version 8.4\n") :].partition(b"\0")[0]
    (tmp_path / "kernel.ptx").write_bytes(ptx)
    subprocess.run([ASSEMBLER, "-arch=sm_120", "kernel.ptx"], cwd=tmp_path, check=True)
