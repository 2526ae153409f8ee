"""Families of small graphs whose results are known."""

import numpy as np

from uopd import runtime
from uopd.graph import GraphBuilder
from uopd.v1.graph_pb2 import FLOAT32, INT32, Graph, Node, Param

LENGTH = 64
INPUT = np.arange(LENGTH, dtype=np.int32)


def sums(*addends):
    """Output i is the input plus `addends[i]`. Lengths differ, so each is a kernel of its own."""
    g = GraphBuilder()
    x = g.parameter(INT32, (LENGTH,))
    effects = []
    for i, addend in enumerate(addends):
        part = g.shrink(x, (0,), (LENGTH - i,))
        value = g.elementwise(Node.ADD, part, g.constant(addend, INT32))
        effects.append(g.assign(g.parameter(INT32, (LENGTH - i,)), value))
    return g.build(*effects)


def run_here(response, *arrays):
    program = runtime.Program(response.program, threads=1)
    program.run([a.ctypes.data for a in arrays], [a.nbytes for a in arrays])


def check_sums(response, *addends):
    outputs = [np.zeros(LENGTH - i, np.int32) for i in range(len(addends))]
    run_here(response, INPUT, *outputs)
    for output, addend in zip(outputs, addends, strict=True):
        np.testing.assert_array_equal(output, INPUT[: len(output)] + addend)


def check_sums_in(session, addend):
    key = session.stub.compile(sums(addend), target=session.about.target).key
    buffers = session.allocate(INPUT.nbytes, INPUT.nbytes)
    session.call("Upload", buffer=buffers[0], data=INPUT.tobytes())
    session.call("Execute", key=key, buffers=buffers)
    assert session.download(buffers[1], INPUT.nbytes) == (INPUT + addend).tobytes()
    session.call("Free", buffers=buffers)


def noise(seed, size):
    return np.random.default_rng(seed).integers(-(2**31), 2**31, size // 4, np.int32)


def table(seed, size):
    """Writes `size` constant bytes: a program as large as one likes, with one shared kernel."""
    return Graph(
        nodes=[
            Node(op=Node.PARAM, dtype=INT32, param=Param(size=size // 4)),
            Node(op=Node.BINARY, dtype=INT32, data=noise(seed, size).tobytes()),
            Node(op=Node.ASSIGN, src=[0, 1]),
            Node(op=Node.SINK, src=[2]),
        ]
    )


def check_table(response, seed, size):
    output = np.zeros(size // 4, np.int32)
    run_here(response, output)
    np.testing.assert_array_equal(output, noise(seed, size))


def endless(terms=2**44):
    """Adds up sines into its one float, which takes hours."""
    g = GraphBuilder()
    sines = g.elementwise(Node.SIN, g.cast(g.iota(terms), FLOAT32))
    return g.build(g.assign(g.parameter(FLOAT32, (1,)), g.reduce(Node.ADD, sines, [0])))


def chain(length):
    """Negates its input `length` times."""
    nodes = [Node(op=Node.PARAM, dtype=INT32, param=Param(slot=i, size=LENGTH)) for i in (1, 0)]
    nodes += [Node(op=Node.NEG, src=[i + 1]) for i in range(length)]
    nodes += [Node(op=Node.ASSIGN, src=[0, length + 1]), Node(op=Node.SINK, src=[length + 2])]
    return Graph(nodes=nodes)


def scaled(rows=4, factor=0.5, dtype=FLOAT32, alias_group=0):
    g = GraphBuilder()
    out, x = (g.parameter(dtype, (rows, 8), alias_group) for _ in range(2))
    return g.build(g.assign(out, g.elementwise(Node.MUL, x, g.constant(factor, dtype))))
