"""Turns a run of ATen nodes into one graph."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import fx

from uopd.errors import UnsupportedError
from uopd.graph import Value
from uopd.torch import movement
from uopd.torch.contractions import ContractionCounter
from uopd.torch.expr import FP8_TYPES, SIGNED_TYPES, WIRE_TYPES, Expr, Graph
from uopd.torch.lowerings import Call, Result, find_lowering, indexing
from uopd.torch.lowerings.complex_numbers import COMPLEX_LOWERINGS, PART_TYPES, Complex, from_pairs
from uopd.torch.lowerings.fp8 import takes_fp8
from uopd.torch.nodes import (
    aten,
    base_of,
    example,
    is_complex,
    is_lazy,
    is_mutation,
    is_number,
    is_view,
    tensors_around,
)
from uopd.torch.placement import Place, is_host_scalar
from uopd.torch.sizes import (
    Bounds,
    NeedsConstant,
    Size,
    Symbol,
    constants,
    depends_on_data,
    normalize,
    substitute,
    symbols_of,
)

# These read their argument's storage, whose layout only the translator knows.
STORAGE_OPS = (aten.as_strided.default, aten.as_strided_scatter.default)


class UnsupportedNode(UnsupportedError):
    def __init__(self, node: fx.Node, reason: str) -> None:
        super().__init__(f"{node.target} is not supported {reason}".strip())
        self.node = node


def check_supported(node: fx.Node) -> None:
    """Raises UnsupportedNode for all that can be told without lowering the node."""
    for tensor in tensors_around(node):
        if tensor.device.type not in ("cpu", "cuda"):
            raise UnsupportedNode(node, f"on {tensor.device.type}")
        is_pair = tensor.dtype in PART_TYPES and node.target in COMPLEX_LOWERINGS
        if not (is_pair or tensor.dtype in WIRE_TYPES) or (
            tensor.dtype in FP8_TYPES and not (is_mutation(node) or takes_fp8(node.target))
        ):
            raise UnsupportedNode(node, f"for {tensor.dtype}")
        if tensor.layout != torch.strided:
            raise UnsupportedNode(node, "for tensors that are not plainly strided")
    if is_lazy(node) and not is_view(node):
        raise UnsupportedNode(node, "for a result that is lazily negated or conjugated")
    if find_lowering(node.target) is None and not (
        node.target in STORAGE_OPS or is_mutation(node) or is_complex(node)
    ):
        raise UnsupportedNode(node, "")


@dataclass(frozen=True)
class Layout:
    """A tensor as PyTorch has it, and the buffer that the program takes for it."""

    dtype: torch.dtype
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    buffer_strides: tuple[Size, ...]
    # With every size at its bound. 0 if the program does not touch the buffer.
    buffer_elements: int
    is_shrunk: bool = False  # To a symbolic length, past which kernels then know not to read.


class Translation:
    """The program's buffers are the inputs, the outputs, the random seed and the checks' flags.

    Its variables are the bits of the inputs in `by_value`, and then the sizes in `variables`.
    If the place allows TF32, `contractions` has the nodes with a sum that it may reach.
    `starts` has the first of the graph's nodes that each ATen node made, and then their end.
    """

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        place: Place,
        values: Mapping[Symbol, int],
        bounds: Bounds,
    ) -> None:
        device, counter = place.device, ContractionCounter() if place.tf32 else None
        graph = self._graph = Graph(device, values, bounds, counter)
        self._values = values
        self._effects: list[Value] = []
        self._results: dict[fx.Node, Any] = {}
        self._faults_up_to: dict[fx.Node, list[Expr]] = {}
        self.contractions: set[fx.Node] = set()

        mutated = {node.args[0] for node in nodes if is_mutation(node)}
        self.mutated = [i for i, node in enumerate(inputs) if node in mutated]
        self.by_value = [i for i, x in enumerate(inputs) if is_host_scalar(example(x), device)]
        bits = {inputs[i]: self._scalar_variable(example(inputs[i]).dtype) for i in self.by_value}
        self.inputs: list[Layout] = []
        for node in inputs:
            layout, self._results[node] = self._declare(example(node), written=node in mutated)
            self.inputs.append(replace(layout, buffer_elements=0) if node in bits else layout)
        self._results |= bits
        declared = [self._declare(example(node), written=True) for node in outputs]
        self.outputs = [layout for layout, _ in declared]
        graph.seed = self._parameter(torch.int64, 1).reshape(()).bitcast(torch.uint64)
        self.starts = [graph.builder.node_count]
        for node in nodes:
            self._results[node] = self._lower(node)
            self.starts.append(graph.builder.node_count)
            if mutated:
                self._faults_up_to[node] = list(graph.faults.values())
            if counter and counter.contractions:
                self.contractions.add(node)
                counter.contractions = 0
        for node, (_, destination) in zip(outputs, declared, strict=True):
            if self._results[node] is not None:  # Otherwise its contents mean nothing.
                self._assign(destination, self._results[node])

        # A GPU has one flag for them all, as each would cost a launch to examine.
        self.faults, flags = list(graph.faults), [x.reshape([1]) for x in graph.faults.values()]
        if flags and device.type != "cpu":
            flags = [functools.reduce(operator.or_, flags)]
        if flags:
            self._assign(self._parameter(torch.bool, len(flags)), ~movement.concat(flags, 0))
        self.is_random = graph.random_draws > 0
        self.variables, self.signs = graph.sizes.variables, graph.sizes.signs
        self.possibly_empty = graph.sizes.possibly_empty()
        self.graph = graph.builder.build(*self._effects) if self._effects else None

    def _parameter(self, dtype: torch.dtype, elements: int) -> Expr:
        value = self._graph.builder.parameter(WIRE_TYPES[dtype], (elements,))
        return Expr(self._graph, value, (elements,))

    def _scalar_variable(self, dtype: torch.dtype) -> Expr:
        carrier = torch.iinfo(signed := SIGNED_TYPES[dtype.itemsize])
        builder = self._graph.builder
        variable = builder.variable(carrier.min, carrier.max)
        bits = Expr(self._graph, builder.cast(variable, WIRE_TYPES[signed]), ())
        return bits.to(dtype) if dtype == torch.bool else bits.bitcast(dtype)

    def _sizes(self, sizes: Sequence[Any]) -> tuple[Size, ...]:
        return tuple(map(self._graph.sizes.of, sizes))

    def _zeros(self, shape: Sequence[Size], dtype: torch.dtype) -> Expr | Complex:
        zeros = self._graph.full(shape, 0, PART_TYPES.get(dtype, dtype))
        return Complex(zeros, zeros) if dtype.is_complex else zeros

    def _buffer(
        self, dtype: torch.dtype, elements: int, view: Callable[[Expr], Expr]
    ) -> Expr | Complex:
        if not dtype.is_complex:
            return view(self._parameter(dtype, elements))
        pairs = self._parameter(PART_TYPES[dtype], 2 * elements).reshape((elements, 2))
        return from_pairs(pairs).map(view)

    def _declare(self, tensor: torch.Tensor, written: bool) -> tuple[Layout, Expr | Complex]:
        """Tensors are used where they lie, but for two kinds that go through a dense copy.

        One that is written must have no gaps, and symbolic strides must visibly nest.
        """
        dtype, sizes = tensor.dtype, self._graph.sizes
        shape, strides = self._sizes(tensor.shape), self._sizes(tensor.stride())
        if 0 in shape:
            self._parameter(PART_TYPES.get(dtype, dtype), 1)
            return Layout(dtype, shape, strides, (), 0), self._zeros(shape, dtype)
        order = movement.memory_order([substitute(each, self._values) for each in strides])
        dense = movement.dense_strides(shape, order)
        is_dense = all(a == b or n == 1 for a, b, n in zip(strides, dense, shape, strict=True))
        if not symbols_of(shape + strides) and (is_dense or not written):
            elements = movement.span(shape, strides)
            x = self._buffer(dtype, elements, lambda flat: movement.strided(flat, shape, strides))
            return Layout(dtype, shape, strides, strides, elements), x
        enclosing = None if written else movement.enclosing_shape(sizes, shape, strides, order)
        buffer_strides = strides if is_dense or enclosing else dense
        whole = (*shape, 1) if is_dense or not enclosing else enclosing
        stored = [n if stride != 0 else 1 for n, stride in zip(shape, buffer_strides, strict=True)]
        elements = math.prod(map(sizes.largest, whole))
        x = self._buffer(
            dtype, elements, lambda flat: movement.corner(flat, whole, order, stored).expand(shape)
        )
        is_shrunk = not dtype.is_complex and bool(symbols_of([normalize(math.prod(whole))]))
        return Layout(dtype, shape, strides, buffer_strides, elements, is_shrunk), x

    def _assign(self, destination: Any, x: Any) -> None:
        if isinstance(destination, Complex):
            for parts in zip(destination, x, strict=True):
                self._assign(*parts)
        elif 0 not in destination.shape:
            value = x.to(destination.dtype).expand(destination.shape).value
            self._effects.append(self._graph.builder.assign(destination.value, value))

    def _mutate(self, node: fx.Node, old: Expr, new: Expr) -> Expr:
        """An input stays as it was if a check fails before its new value is made, as in eager.

        The writes are at the end of the graph, but their values are in the order of the source.
        """
        new = written = new.to(old.dtype).expand(old.shape)
        faults = self._faults_up_to.get(base_of(node.args[1]), self._graph.faults.values())
        if faults:
            written = functools.reduce(operator.or_, faults).where(old, new)
        self._assign(old, written)
        return new

    def _argument(self, node: fx.Node) -> Any:
        return self._graph.sizes.of(example(node)) if is_number(node) else self._results[node]

    def _lower(self, node: fx.Node) -> Any:
        args, options = fx.node.map_arg((node.args, node.kwargs), self._argument)
        if node.target is operator.getitem:
            return args[0][args[1]]
        if is_mutation(node):
            return self._mutate(node, *args[:2])

        fake = example(node)
        many = isinstance(fake, list | tuple)
        results = [
            Result(self._sizes(each.shape), each.dtype) if isinstance(each, torch.Tensor) else None
            for each in (fake if many else [fake])
        ]
        made: Any = [None] * len(results)
        if fake is None or any(each and 0 not in each.shape for each in results):
            lowering = find_lowering(node.target) or functools.partial(self._use_storage, node)
            if is_complex(node):
                lowering = COMPLEX_LOWERINGS[node.target]
            args, options = _with_defaults(node.target, args, options)
            try:
                made = lowering(Call(self._graph, results), *args, **options)
            except UnsupportedError as error:
                raise UnsupportedNode(node, str(error)) from None
            except NeedsConstant as needed:
                if depends_on_data(needed.symbols):  # Nearly every call would compile.
                    raise UnsupportedNode(node, "with a size that depends on data") from None
                raise
            made = made if many else [made]
        fitted = [self._fit(x, result) for x, result in zip(made, results, strict=True)]
        return fitted if many else fitted[0]

    def _fit(self, x: Expr | Complex | None, result: Result | None) -> Any:
        if result is not None and 0 in result.shape:
            return self._zeros(result.shape, result.dtype)
        if result is None or x is None:
            return None
        if isinstance(x, Complex):
            return Complex(
                *[self._fit(p, Result(result.shape, PART_TYPES[result.dtype])) for p in x]
            )
        return x.to(result.dtype).reshape(result.shape)

    def _use_storage(self, node: fx.Node, op: Call, x: Expr, *args: Any) -> Expr:
        scatters = node.target is aten.as_strided_scatter.default
        viewed = node.all_input_nodes[0]
        base = viewed if scatters or base_of(viewed) not in self._results else base_of(viewed)
        fake, (shape, strides, offset) = example(base), args[-3:]
        offset = example(viewed).storage_offset() if offset is None else offset
        base_offset, offset = constants(self._sizes([fake.storage_offset(), offset]))
        base_shape, base_strides = (constants(self._sizes(s)) for s in (fake.shape, fake.stride()))
        start, length = offset - base_offset, movement.span(constants(shape), constants(strides))
        whole = movement.is_dense(base_shape, base_strides) and fake.dtype == x.dtype
        if not whole or start < 0 or start + length > math.prod(base_shape):
            raise UnsupportedError("where it reaches memory outside its argument")
        order = movement.memory_order(base_strides)
        flat = self._results[base].permute(order).reshape([math.prod(base_shape)])
        if not scatters:
            return movement.strided(flat.narrow(0, start, length), shape, strides)
        index = movement.strided(self._graph.iota(length) + start, shape, strides).along(0, 1)
        flat = indexing.put_along(flat, args[0].to(x.dtype).along(0, 1), index, 0)
        return movement.strided(flat, base_shape, base_strides)


@functools.cache
def _positional_parameters(op: Any) -> list[tuple[str, Any]]:
    return [(each.name, each.default_value) for each in op._schema.arguments if not each.kwarg_only]


def _with_defaults(op: Any, args: Any, options: Any) -> tuple[list[Any], dict[str, Any]]:
    options = dict(options)
    missing = _positional_parameters(op)[len(args) :]
    return [*args, *[options.pop(name, default) for name, default in missing]], options
