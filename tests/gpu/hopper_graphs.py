"""bfloat16 graphs that Hopper's emitters accept. Each graph's inputs come before its outputs."""

import math

from uopd.graph import GraphBuilder, Value
from uopd.v1.graph_pb2 import BFLOAT16, FLOAT32, INT32, Graph, Node

PRODUCTS, ATTENTION = "hopper tiles", "hopper streamed scores"  # The emitters' names.


class _Builder(GraphBuilder):
    def input(self, *shape: int) -> Value:
        return self.cast(self.parameter(BFLOAT16, shape), FLOAT32)

    def outputs(self, *values: Value) -> Graph:
        stores = [
            self.assign(self.parameter(BFLOAT16, x.shape), self.cast(x, BFLOAT16)) for x in values
        ]
        return self.build(*stores)

    def op(self, op: Node.Op, *operands: Value | float) -> Value:
        values = (x if isinstance(x, Value) else self.constant(x, FLOAT32) for x in operands)
        return self.elementwise(op, *values)

    def rounded(self, x: Value) -> Value:
        return self.cast(self.cast(x, BFLOAT16), FLOAT32)

    def transposed(self, x: Value) -> Value:
        return self.permute(x, (0, 2, 1))

    def matmul(self, a: Value, b: Value) -> Value:
        (batch, m, k), n = a.shape, b.shape[2]
        left, right = self.reshape(a, (batch, m, k, 1)), self.reshape(b, (batch, 1, k, n))
        sums = self.reduce(Node.ADD, self.op(Node.MUL, left, right), [2])
        return self.reshape(sums, (batch, m, n))


def product(m: int, n: int, k: int, transposed: str = "", gated: bool = False) -> Graph:
    """`transposed` names the factors that are stored so. `gated` adds a bias, SiLU and a gate."""
    g = _Builder()
    a = g.transposed(g.input(1, k, m)) if "a" in transposed else g.input(1, m, k)
    b = g.transposed(g.input(1, n, k)) if "b" in transposed else g.input(1, k, n)
    x = g.matmul(a, b)
    if gated:
        x = g.op(Node.ADD, x, g.input(n))
        silu = g.op(Node.FDIV, x, g.op(Node.ADD, g.op(Node.EXP, g.op(Node.NEG, x)), 1))
        x = g.op(Node.MUL, silu, g.input(1, m, n))
    return g.outputs(x)


def attention(heads: int, length: int, depth: int, causal: bool = True) -> Graph:
    """A layer and its three gradients, as PyTorch's op is lowered."""
    g = _Builder()
    q, k, v, grad = (g.input(heads, length, depth) for _ in range(4))
    scale = 1 / math.sqrt(depth)
    scores = g.op(Node.MUL, g.matmul(q, g.transposed(k)), scale)
    if causal:
        position = g.iota(length, INT32)
        is_hidden = g.op(Node.CMPLT, g.reshape(position, (length, 1)), position)
        scores = g.op(Node.WHERE, g.expand(is_hidden, scores.shape), -math.inf, scores)
    peak = g.reduce(Node.MAX, scores, [2])
    powers = g.op(Node.EXP, g.op(Node.SUB, scores, peak))
    total = g.reduce(Node.ADD, powers, [2])
    out = g.matmul(g.rounded(g.op(Node.FDIV, powers, total)), v)

    log_total = g.contiguous(g.op(Node.ADD, peak, g.op(Node.LOG, total)))
    weights = g.op(Node.EXP, g.op(Node.SUB, scores, log_total))
    expected = g.reduce(Node.ADD, g.op(Node.MUL, grad, g.rounded(out)), [2])
    of_weights = g.op(Node.SUB, g.matmul(grad, g.transposed(v)), expected)
    of_scores = g.rounded(g.op(Node.MUL, g.op(Node.MUL, weights, of_weights), scale))
    return g.outputs(
        out,
        g.matmul(of_scores, k),
        g.matmul(g.transposed(of_scores), q),
        g.matmul(g.transposed(g.rounded(weights)), grad),
    )


# By name: the emitter, and how to build the graph.
FULL_SIZE = {
    "product 4096": (PRODUCTS, lambda: product(4096, 4096, 4096, "b")),
    "product 4096, a weight's gradient": (PRODUCTS, lambda: product(4096, 4096, 4096, "a")),
    "gated product 8200x3080x776": (PRODUCTS, lambda: product(8200, 3080, 776, gated=True)),
    "causal attention 96x1024x64": (ATTENTION, lambda: attention(96, 1024, 64)),
    "causal attention 32x4096x128": (ATTENTION, lambda: attention(32, 4096, 128)),
    "causal attention 16x2048x256": (ATTENTION, lambda: attention(16, 2048, 256)),
    "full attention 32x1000x80": (ATTENTION, lambda: attention(32, 1000, 80, causal=False)),
}
