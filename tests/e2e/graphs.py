"""A graph for the tests that need no framework."""

import numpy as np

from uopd.graph import GraphBuilder
from uopd.v1.graph_pb2 import FLOAT32, Node


def doubling(length):
    build = GraphBuilder()
    result, x = (build.parameter(FLOAT32, (length,)) for _ in range(2))
    return build.build(build.assign(result, build.elementwise(Node.ADD, x, x)))


def check_doubling(client, length):
    x, result = np.arange(length, dtype=np.float32), np.zeros(length, np.float32)
    client.compile(doubling(length)).run([result.ctypes.data, x.ctypes.data], [x.nbytes] * 2)
    np.testing.assert_array_equal(result, 2 * x)
