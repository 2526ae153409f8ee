"""Translates the body of one tinygrad realization into a uopd graph, node for node.

Idioms such as arange, gather and pooling windows are left as tinygrad wrote them, for the daemon
to recognise. Functions are inlined.
"""

from __future__ import annotations

from collections.abc import Mapping

from tinygrad.uop.ops import UOp

from uopd.graph import GraphBuilder
from uopd.tinygrad import steps
from uopd.tinygrad.arguments import Arguments, Wiring
from uopd.tinygrad.kernel import KernelScope
from uopd.tinygrad.scope import Scope, Translation
from uopd.v1.graph_pb2 import Graph


def translate(body: UOp, alias_groups: Mapping[int, int]) -> tuple[Graph | None, Wiring]:
    """`body` is a SINK, and slots in one alias group overlap. No graph means only copies."""
    in_order = set(alias_groups)
    while True:
        builder = GraphBuilder()
        arguments = Arguments(builder, alias_groups, in_order)
        shared = Translation(builder, arguments, KernelScope.body_of)
        effects = steps.run(Scope(shared).effects(body.src))
        if not (misordered := arguments.misordered()):
            return builder.build(*effects) if effects else None, arguments.wiring
        in_order |= misordered
