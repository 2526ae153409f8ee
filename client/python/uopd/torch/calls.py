"""The nodes that PyTorch runs between programs by design. They are no fallbacks.

They are collectives, custom ops, Triton kernels, control flow, libraries' routines, and the ops that
turn data into sizes.
"""

from __future__ import annotations

import operator
import re
from typing import Any

import torch
from torch import fx

from uopd.torch.in_place import call_custom_op, launch_triton_kernel
from uopd.torch.lowerings import find_lowering, polynomials, small_matrices
from uopd.torch.nodes import aten, example, symbols_in
from uopd.torch.sizes import depends_on_data
from uopd.torch.value_checks import CHECK_FACTORIZATION

_OWN_NAMESPACES = ("aten", "prims")
_COLLECTIVE_NAMESPACES = ("_c10d_functional", "_c10d_functional_autograd", "_dtensor")
# Functionalization wraps an op that writes to an argument or has an effect. The op is at this position.
_WRAPPERS = {"auto_functionalized": 0, "auto_functionalized_v2": 0, "with_effects": 1}
_KERNELS = ("triton_kernel_wrapper_functional", "triton_kernel_wrapper_mutation")
# These call their bodies with arguments of just the shapes that were traced.
_CONTROL_FLOW = (
    *("cond", "switch", "while_loop", "while_loop_stack_output"),
    *("map_impl", "scan", "invoke_subgraph"),
)
_READS_DATA = (
    *(aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.bincount),
    *(aten._unique, aten._unique2, aten.unique_dim, aten.unique_consecutive),
)
# A routine of MKL, cuFFT, LAPACK or cuSOLVER does these, faster than a program of matrix products.
_LIBRARY_ROUTINES = re.compile(
    r"_fft_(c2c|r2c|c2r)|geqrf|ormqr|_?linalg_(ldl_factor_ex|ldl_solve|qr|svd|eig|eigh|eigvals)"
    r"|_?linalg_(lstsq|pinv|householder_product|matrix_exp|check_errors|polar|matrix_sqrth)"
)


def is_call(node: fx.Node) -> bool:
    op = _op_of(node)
    if isinstance(op, torch._ops.HigherOrderOperator):
        return op.name() in _KERNELS or op.name() in _CONTROL_FLOW
    if not isinstance(op, torch._ops.OpOverload):
        return op is launch_triton_kernel
    if op is CHECK_FACTORIZATION:  # After a call, this is one too, and has eager's own words.
        info = node.args[0]
        return info.target is not operator.getitem or is_call(info.args[0])
    if op is aten._assert_async.msg and node.args[0].target is CHECK_FACTORIZATION:
        return is_call(node.args[0])
    if op in small_matrices.MATRIX_POSITIONS:
        matrix = example(node.args[small_matrices.MATRIX_POSITIONS[op]])
        return not (small_matrices.is_small(matrix) and node.kwargs.get("pivot", True))
    if op.namespace not in _OWN_NAMESPACES:
        return find_lowering(op) is None
    if op is aten.index.Tensor:
        return any(x and example(x).dtype in (torch.bool, torch.uint8) for x in node.args[1])
    if op is aten.select.int and isinstance(index := node.args[2], fx.Node):
        return depends_on_data(symbols_in(index))  # Tracing could not check its range.
    packet = op.overloadpacket
    if polynomials.needs_a_loop(op, node.args):
        return True
    return packet in _READS_DATA or bool(_LIBRARY_ROUTINES.fullmatch(packet.__name__))


def is_wait(node: fx.Node) -> bool:
    return _is_communication(node) and "::wait_tensor" in node.target.name()


def is_collective(node: fx.Node) -> bool:
    """Whether it starts a transfer, whose results nothing may read before their wait."""
    return _is_communication(node) and not is_wait(node)


def bodies_of(node: fx.Node) -> dict[fx.Node, fx.GraphModule]:
    """The branches or the loop that a node of control flow runs, by the nodes that fetch them."""
    op = _op_of(node)
    if not isinstance(op, torch._ops.HigherOrderOperator) or op.name() not in _CONTROL_FLOW:
        return {}
    modules = dict(node.graph.owning_module.named_modules(remove_duplicate=False))
    fetched = [x for x in node.all_input_nodes if x.op == "get_attr"]
    return {x: modules[x.target] for x in fetched if x.target in modules}


def _is_communication(node: fx.Node) -> bool:
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return is_op and node.target.namespace in _COLLECTIVE_NAMESPACES


def _op_of(node: fx.Node) -> Any:
    is_higher_order = isinstance(node.target, torch._ops.HigherOrderOperator)
    if is_higher_order and node.target.name() in _WRAPPERS:
        return node.args[_WRAPPERS[node.target.name()]]
    return node.args[0] if node.target is call_custom_op else node.target
