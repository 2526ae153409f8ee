"""GPU schedules give the right result whatever their steps. Inputs are such that sums are exact."""

import os

import numpy as np
import pytest

from uopd.device import Device
from uopd.graph import GraphBuilder
from uopd.v1 import graph_pb2 as pb

DEVICE = os.environ.get("UOPD_TEST_DEVICE", "opencl")
TYPES = {np.float16: pb.FLOAT16, np.float32: pb.FLOAT32, np.float64: pb.FLOAT64}


@pytest.fixture(scope="module")
def device():
    return Device(DEVICE)


def computed(daemon, device, function, arrays, steps):
    builder = GraphBuilder()
    value = function(builder, *(builder.parameter(TYPES[a.dtype.type], a.shape) for a in arrays))
    stored = builder.contiguous(builder.cast(value, pb.FLOAT32))
    graph = builder.build(builder.assign(builder.parameter(pb.FLOAT32, value.shape), stored))
    for step, amount in steps.items():
        graph.nodes[stored.index].hints.hints.add(step=step, amount=amount)
    client = daemon.client(
        dump_graphs=os.environ.get("UOPD_DUMP_GRAPHS", ""),  # The GPU check keeps those that fail.
    )
    arrays = [*arrays, np.full(value.shape, np.nan, np.float32)]
    places = [device.allocate(array.nbytes) for array in arrays]
    for place, array in zip(places, arrays, strict=True):
        device.upload(place, memoryview(array).cast("B"))
    client.compile_on(device, graph).bind(places, [array.nbytes for array in arrays]).run()
    device.download(places[-1], memoryview(arrays[-1]).cast("B"))
    return arrays[-1].squeeze()


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    "dtype,m,n,k,steps",
    [
        (np.float32, 70, 132, 200, {"block_rows": 64, "block_columns": 128, "stages": 4}),
        (np.float32, 129, 33, 67, {"block_rows": 256, "threads": 64, "block_depth": 32}),
        (np.float64, 40, 50, 90, {"block_columns": 256, "threads": 1, "stages": 1}),
        (np.float16, 72, 136, 264, {"block_rows": 64, "block_columns": 64, "threads": 32}),
        (np.float16, 65, 34, 130, {"block_depth": 64, "stages": 6, "threads": 1024}),
    ],
)
def test_a_product(daemon, device, dtype, m, n, k, steps):
    def product(b, x, w):
        terms = b.elementwise(pb.Node.MUL, b.expand(x, (m, k, n)), b.expand(w, (m, k, n)))
        return b.reduce(
            pb.Node.ADD, b.cast(terms, TYPES[np.promote_types(dtype, np.float32).type]), (1,)
        )

    x, w = integers(dtype, m, k, 1), integers(dtype, 1, k, n)
    expected = x[..., 0].astype(float) @ w[0].astype(float)
    assert np.array_equal(computed(daemon, device, product, [x, w], steps), expected)


@pytest.mark.parametrize("shape", [(37, 71), (68, 100)])
def test_a_transpose_with_several_vectors_to_a_thread(daemon, device, shape):
    x, steps = integers(np.float32, *shape), {"task_size": 3, "threads": 64}
    assert np.array_equal(
        computed(daemon, device, lambda b, x: b.permute(x, (1, 0)), [x], steps), x.T
    )


@pytest.mark.parametrize("axis,threads", [(0, 32), (0, 256), (1, 32), (1, 256)])
def test_a_sum(daemon, device, axis, threads):
    x = integers(np.float32, 301, 1004)
    total = computed(
        daemon, device, lambda b, x: b.reduce(pb.Node.ADD, x, (axis,)), [x], {"threads": threads}
    )
    assert np.array_equal(total, x.sum(axis))
