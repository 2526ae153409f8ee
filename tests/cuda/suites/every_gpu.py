"""Each kind of NVIDIA GPU gets its own target and the right results. Inputs make sums exact."""

import os

import numpy as np
import pytest

from uopd.device import Device
from uopd.errors import UopdError
from uopd.graph import GraphBuilder
from uopd.v1 import graph_pb2 as pb
from uopd.v1.graph_pb2 import Node

TARGETS = {
    "sm_75": "sm_75",
    "sm_80": "sm_80",
    "sm_86:no_pools": "sm_86",
    "sm_87": "sm_87",
    "sm_88": "sm_86",
    "sm_89": "sm_89",
    "sm_90": "sm_90",
    "sm_103": "sm_100",
    "sm_110": "compute_90",
    "sm_121": "sm_120",
    "sm_130": "compute_90",
}
GPUS = [*TARGETS, "sm_70"]
os.environ["CUDA_EMULATOR_GPUS"] = ",".join(GPUS)

# The codes of -2 to 2.
CODES = {
    pb.FLOAT8_E4M3: np.uint8([0xC0, 0xB8, 0, 0x38, 0x40]),
    pb.FLOAT8_E5M2: np.uint8([0xC0, 0xBC, 0, 0x3C, 0x40]),
    pb.FLOAT8_E4M3_FNUZ: np.uint8([0xC8, 0xC0, 0, 0x40, 0x48]),
    pb.BFLOAT16: np.uint16([0xC000, 0xBF80, 0, 0x3F80, 0x4000]),
    pb.FLOAT16: np.float16([-2, -1, 0, 1, 2]),
    pb.FLOAT32: np.float32([-2, -1, 0, 1, 2]),
}


def open_gpu(name):
    return Device(f"cuda:{GPUS.index(name)}")


def run(daemon, gpu, graph, arrays, offset=0, tf32=False, **settings):
    """Runs on copies of the arrays that start `offset` elements past a boundary, and updates them."""
    device = open_gpu(gpu)
    places = [device.allocate(x.nbytes + 64)._replace(offset=offset * x.itemsize) for x in arrays]
    for place, array in zip(places, arrays, strict=True):
        device.upload(place, memoryview(array).cast("B"))
    program = daemon.client(**settings).compile_on(device, graph, tf32=tf32)
    program.bind(places, [x.nbytes for x in arrays]).run()
    for place, array in zip(places, arrays, strict=True):
        device.download(place, memoryview(array).cast("B"))


def integers(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape)


def check_product(daemon, gpu, a_type, b_type, b_by_terms=True, k=144, **options):
    m, n = 40, 48
    g = GraphBuilder()
    a, b = integers(m, 1, k), integers(1, n, k)
    stored_b = b if b_by_terms else b.transpose(0, 2, 1)
    left, right = g.parameter(a_type, a.shape), g.parameter(b_type, stored_b.shape)
    right = right if b_by_terms else g.permute(right, (0, 2, 1))
    factors = (g.cast(g.expand(x, (m, n, k)), pb.FLOAT32) for x in (left, right))
    sums = g.reduce(Node.ADD, g.elementwise(Node.MUL, *factors), [2])
    graph = g.build(g.assign(g.parameter(pb.FLOAT32, sums.shape), sums))
    result = np.full((m, n), np.nan, np.float32)
    inputs = [CODES[t][x + 2].flatten() for t, x in ((a_type, a), (b_type, stored_b))]
    run(daemon, gpu, graph, [*inputs, result], **options)
    assert np.array_equal(result, a[:, 0] @ b[0].T)


def test_a_gpu_gets_the_best_target_that_it_runs():
    assert {gpu: open_gpu(gpu).target for gpu in TARGETS} == TARGETS
    with pytest.raises(UopdError, match=r"compute capability 7\.0.*7\.5 or later"):
        open_gpu("sm_70")


@pytest.mark.parametrize("gpu", TARGETS)
def test_a_float16_product(daemon, gpu):
    check_product(daemon, gpu, pb.FLOAT16, pb.FLOAT16)


@pytest.mark.parametrize("dtype", [pb.BFLOAT16, pb.FLOAT32])
def test_products_that_turings_tensor_cores_lack(daemon, dtype):
    check_product(daemon, "sm_75", dtype, dtype, tf32=True)


@pytest.mark.parametrize(
    "gpu,a_type,b_type,options",
    [
        ("sm_89", pb.FLOAT8_E4M3, pb.FLOAT8_E4M3, {}),
        ("sm_89", pb.FLOAT8_E5M2, pb.FLOAT8_E4M3, {}),
        ("sm_89", pb.FLOAT8_E4M3, pb.FLOAT8_E5M2, {"k": 75}),
        ("sm_89", pb.FLOAT8_E4M3, pb.FLOAT8_E4M3, {"b_by_terms": False}),
        ("sm_89", pb.FLOAT8_E4M3_FNUZ, pb.FLOAT8_E4M3, {}),
        ("sm_80", pb.BFLOAT16, pb.FLOAT8_E4M3, {}),
        ("sm_75", pb.FLOAT8_E5M2, pb.FLOAT8_E4M3, {}),
    ],
)
def test_an_fp8_product(daemon, gpu, a_type, b_type, options):
    check_product(daemon, gpu, a_type, b_type, **options)


def test_turing_rounds_to_bfloat16_and_keeps_nan_in_a_maximum(daemon):
    x = np.float32([1 + 2**-8, 1 + 3 * 2**-8, np.nan, -np.inf, 3.4e38, -0.0])
    g = GraphBuilder()
    value = g.parameter(pb.FLOAT32, x.shape)
    larger = g.elementwise(Node.MAX, value, g.constant(-1, pb.FLOAT32))
    graph = g.build(g.assign(value, g.cast(g.cast(larger, pb.BFLOAT16), pb.FLOAT32)))
    run(daemon, "sm_75", graph, [x])
    np.testing.assert_array_equal(x, [1, 1 + 2**-6, np.nan, -1, np.inf, 0])


def test_a_program_for_an_earlier_gpu_runs_only_within_its_major_version(daemon):
    check_product(daemon, "sm_89", pb.FLOAT16, pb.FLOAT16, target="sm_80")
    with pytest.raises(UopdError, match="is for sm_80, but this GPU is sm_90"):
        check_product(daemon, "sm_90", pb.FLOAT16, pb.FLOAT16, target="sm_80")


@pytest.mark.parametrize("gpu", ["sm_86:no_pools", "sm_90"])
def test_buffers_off_a_boundary_are_read_and_partly_written(daemon, gpu):
    check_product(daemon, gpu, pb.FLOAT16, pb.FLOAT16, offset=1)
    x = np.arange(256, dtype=np.float32)
    g = GraphBuilder()
    part = g.shrink(g.parameter(pb.FLOAT32, x.shape), [64], [128])
    run(daemon, gpu, g.build(g.assign(part, g.elementwise(Node.NEG, part))), [x], offset=3)
    assert np.array_equal(x, np.arange(256) * np.repeat([1, -1, -1, 1], 64))


@pytest.mark.parametrize("rows,length", [(3, 1000), (2, 333), (1, 5000)])
def test_warps_scan(daemon, rows, length):
    x = integers(rows, length).astype(np.float32)
    g = GraphBuilder()
    padded = g.pad(g.parameter(pb.FLOAT32, x.shape), (0, length - 1), (rows, 2 * length - 1))
    copies = g.expand(
        g.reshape(padded, (rows, 1, 2 * length - 1)), (rows, length + 1, 2 * length - 1)
    )
    flat = g.reshape(copies, (rows, (length + 1) * (2 * length - 1)))
    windows = g.reshape(g.shrink(flat, (0, 0), (rows, 2 * length**2)), (rows, length, 2 * length))
    sums = g.reduce(Node.ADD, g.shrink(windows, (0, 0, 0), (rows, length, length)), [2])
    result = np.full_like(x, np.nan)
    run(daemon, "sm_90", g.build(g.assign(g.parameter(pb.FLOAT32, sums.shape), sums)), [x, result])
    assert np.array_equal(result, x.cumsum(1))
