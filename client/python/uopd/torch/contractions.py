"""Finds the float32 sums that the compiler may take for matrix products.

TF32 is an option of a whole program, and reaches every such sum in it, however it was written.
"""

from __future__ import annotations

import enum

from uopd.graph import GraphBuilder, Shape, Value
from uopd.v1.graph_pb2 import FLOAT32, Node, ScalarType

_MOVEMENT = (Node.RESHAPE, Node.PERMUTE, Node.PAD, Node.SHRINK, Node.FLIP)
_LEAVES = (Node.PARAM, Node.ALLOC, Node.IOTA, Node.CONTIGUOUS, Node.ASSIGN, Node.REDUCE_AXIS)


class _Form(enum.IntEnum):
    UNIFORM = 0  # One value.
    FULL = 1  # It may differ along every axis.
    BROADCAST = 2  # It repeats along some axis, or its operands all do.
    OUTER = 3  # It holds a product of two broadcast factors.


class ContractionCounter(GraphBuilder):
    """Counts the sums of products whose factors are both broadcast. It may count too many."""

    def __init__(self) -> None:
        super().__init__()
        self.contractions = 0
        self._forms: list[_Form] = []
        self._shapes: list[Shape] = []

    def _last(self, dtype: ScalarType, shape: Shape) -> Value:
        node = self._graph.nodes[-1]
        if node.op == Node.REDUCE_AXIS and node.reduce.op == Node.ADD and dtype == FLOAT32:
            self.contractions += self._forms[node.src[0]] == _Form.OUTER
        self._forms.append(self._form_of(node, shape))
        self._shapes.append(shape)
        return super()._last(dtype, shape)

    def _form_of(self, node: Node, shape: Shape) -> _Form:
        if all(length == 1 for length in shape):
            return _Form.UNIFORM
        if node.op in _LEAVES:
            return _Form.FULL
        if node.op in _MOVEMENT:
            form = self._forms[node.src[0]]
            return max(form, _Form.FULL) if node.op == Node.PAD else form
        forms = [
            form if self._shapes[i] == shape else max(form, _Form.BROADCAST)
            for i in node.src
            if (form := self._forms[i]) != _Form.UNIFORM
        ]
        if _Form.OUTER in forms or (node.op == Node.MUL and forms == [_Form.BROADCAST] * 2):
            return _Form.OUTER
        return min(forms, default=_Form.UNIFORM)
