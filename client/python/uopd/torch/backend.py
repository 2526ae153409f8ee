"""The function that torch.compile calls."""

from __future__ import annotations

import collections
import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext

from uopd import settings
from uopd.fallback import FallbackWarning
from uopd.torch.checkpoints import partition_saving_draws
from uopd.torch.decompositions import decompositions, unrolled_recurrence
from uopd.torch.nodes import is_number, tensors_of
from uopd.torch.partition import Partition, Symbols
from uopd.torch.placement import device_of, is_transfer, move_scalars_to_their_users
from uopd.torch.translate import UnsupportedNode, check_supported

_eager_ops: collections.Counter[str] = collections.Counter()


def eager_ops() -> dict[str, int]:
    """For each op that uopd has left to eager PyTorch, how many of it the graphs so far held."""
    return dict(_eager_ops)


def compile_graph(module: fx.GraphModule, example_inputs: Sequence[Any], **options: Any) -> Any:
    """The backend. It has no modes or options; it takes those meant for Inductor, and ignores them."""
    trace = aot_autograd(
        fw_compiler=CompiledGraph,
        partition_fn=partition_saving_draws,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
    with unrolled_recurrence(module):
        return trace(module, example_inputs)


class CompiledGraph:
    """A forward or backward ATen graph. It compiles on its first call, when sizes are known."""

    def __init__(self, module: fx.GraphModule, example_inputs: Any) -> None:
        self._boxed_call = True  # AOTAutograd then passes one list.
        self._module = module
        self._lock = threading.Lock()
        self._run: Callable[..., Any] | None = None
        # No program overwrites a saved activation, so PyTorch need not forbid `retain_graph`.
        if metadata := getattr(TracingContext.try_get(), "fw_metadata", None):
            metadata.bw_donated_idxs = []

    def __call__(self, arguments: list[Any]) -> Any:
        if self._run is None:
            with self._lock:
                self._run = self._run or self._partition(arguments).function()
        return self._run(*arguments)

    def _partition(self, arguments: list[Any]) -> Partition:
        symbols, compiled = Symbols(self._module.graph), set()
        for node in self._module.graph.nodes:
            if _is_tensor_op(node, symbols) and not is_transfer(node):
                try:
                    if not all(map(symbols.determine, (node, *node.all_input_nodes))):
                        raise UnsupportedNode(node, "with sizes or numbers that depend on data")
                    check_supported(node)
                    if device_of(node) is None:
                        raise UnsupportedNode(node, "across devices")
                    compiled.add(node)
                except UnsupportedNode as error:
                    _leave_to_eager(error)
        move_scalars_to_their_users(self._module.graph, compiled)
        while True:
            partition = Partition(self._module, symbols, compiled)
            try:
                for segment in partition.segments:
                    segment.prepare(symbols.read(*arguments))
                return partition
            except UnsupportedNode as error:
                _leave_to_eager(error)
                compiled.remove(error.node)


def _is_tensor_op(node: fx.Node, symbols: Symbols) -> bool:
    """Not the picking of a result, nor arithmetic or a check on sizes."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if is_number(node) and symbols.determine(node):
        return False
    return any(map(tensors_of, (node, *node.all_input_nodes)))


def _leave_to_eager(error: UnsupportedNode) -> None:
    if settings.current().strict:
        raise error
    name = str(error.node.target)
    _eager_ops[name] += 1
    if _eager_ops[name] == 1:
        advice = "It runs in eager PyTorch; UOPD_STRICT=1 makes this an error."
        warnings.warn(f"uopd: {error}. {advice}", FallbackWarning, stacklevel=2)
