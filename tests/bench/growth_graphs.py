"""Graphs of several shapes that grow with a count, and whose distinct kernels do not."""

from collections.abc import Callable

from uopd.graph import GraphBuilder, Value
from uopd.v1.graph_pb2 import FLOAT32, Graph, Node

WIDTH = 64
SQUARE = (WIDTH, WIDTH)


def product(g: GraphBuilder, a: Value, b: Value) -> Value:
    """Returns a @ b.T."""
    terms = g.elementwise(Node.MUL, g.reshape(a, (WIDTH, 1, WIDTH)), b)
    return g.reshape(g.reduce(Node.ADD, terms, [2]), SQUARE)


def residual_stack(layers: int) -> Graph:
    g = GraphBuilder()
    result, x = (g.parameter(FLOAT32, SQUARE) for _ in range(2))
    for _ in range(layers):
        layer = product(g, x, g.parameter(FLOAT32, SQUARE))
        x = g.elementwise(Node.ADD, x, g.elementwise(Node.MAX, layer, g.constant(0, FLOAT32)))
    return g.build(g.assign(result, x))


def training_step(layers: int) -> Graph:
    """Each activation lives until the backward pass returns to its layer."""
    g = GraphBuilder()
    zero, rate = g.constant(0, FLOAT32), g.constant(-0.01, FLOAT32)
    weights = [g.parameter(FLOAT32, SQUARE) for _ in range(layers)]
    activations = [g.parameter(FLOAT32, SQUARE)]
    for weight in weights:
        activations.append(g.elementwise(Node.MAX, product(g, activations[-1], weight), zero))
    gradient, updates = activations[-1], []
    for i in reversed(range(layers)):
        active = g.elementwise(Node.CMPLT, zero, activations[i + 1])
        gradient = g.elementwise(Node.WHERE, active, gradient, zero)
        change = product(g, g.permute(gradient, (1, 0)), g.permute(activations[i], (1, 0)))
        step = g.elementwise(Node.MUL, change, rate)
        updates.append(g.assign(weights[i], g.elementwise(Node.ADD, weights[i], step)))
        gradient = product(g, gradient, g.permute(weights[i], (1, 0)))
    return g.build(*updates)


def elementwise_chain(count: int) -> Graph:
    g = GraphBuilder()
    result, x, scale = (g.parameter(FLOAT32, SQUARE) for _ in range(3))
    for _ in range(4 * count):
        x = g.elementwise(Node.ADD, g.elementwise(Node.MUL, x, scale), g.constant(1, FLOAT32))
    return g.build(g.assign(result, x))


def fan_out(count: int) -> Graph:
    """One tensor feeds every product, and the products are added up."""
    g = GraphBuilder()
    result, x = (g.parameter(FLOAT32, SQUARE) for _ in range(2))
    total = shared = g.elementwise(Node.EXP2, x)
    for _ in range(count):
        total = g.elementwise(Node.MAX, total, product(g, shared, g.parameter(FLOAT32, SQUARE)))
    return g.build(g.assign(result, total))


def many_outputs(count: int) -> Graph:
    """An optimizer's step: every weight is updated with one shared scalar."""
    g = GraphBuilder()
    rate, updates = g.parameter(FLOAT32, (1,)), []
    for _ in range(count):
        weight, gradient = (g.parameter(FLOAT32, SQUARE) for _ in range(2))
        step = g.elementwise(Node.MUL, gradient, rate)
        updates.append(g.assign(weight, g.elementwise(Node.ADD, weight, step)))
    return g.build(*updates)


def row_assignments(count: int) -> Graph:
    """A recurrence that writes each row of one buffer from the row before."""
    g = GraphBuilder()
    rows, last = g.parameter(FLOAT32, (count + 1, WIDTH)), []
    for i in range(count):
        current = g.after(rows, last)
        before, row = (g.shrink(current, (at, 0), (1, WIDTH)) for at in (i, i + 1))
        last = [g.assign(row, g.elementwise(Node.MUL, before, before))]
    return g.build(*last)


def view_assignments(count: int) -> Graph:
    """Each assignment reshapes and permutes the view that the last one wrote."""
    g = GraphBuilder()
    view, one = g.parameter(FLOAT32, (4, 16)), g.constant(1, FLOAT32)
    for _ in range(count):
        view = g.permute(g.reshape(view, (4, 16)), (1, 0))
        view = g.assign(view, g.elementwise(Node.ADD, view, one))
    return g.build(view)


GROWTH_GRAPHS: list[Callable[[int], Graph]] = [
    residual_stack,
    training_step,
    elementwise_chain,
    fan_out,
    many_outputs,
    row_assignments,
    view_assignments,
]
