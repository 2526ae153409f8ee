"""Inputs that share memory.

AOTAutograd builds the overlaps of the first call into its graph, and nothing guards them. So graphs
are traced as if no inputs overlapped, and each call of one that mutates an input checks that.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from uopd.torch.movement import span

_ANSWERS_KEPT = 64
_SEARCH_STEPS: Any = 10_000  # NumPy takes any limit, though its annotations do not.
_address = Tensor.data_ptr
_shape = operator.attrgetter("shape")


def separated(inputs: Sequence[Any]) -> list[Any]:
    """Example inputs, with a fake tensor of its own storage for each that shares one."""
    storages = [x.untyped_storage()._cdata if _has_own_memory(x) else None for x in inputs]
    counts = collections.Counter(storages)
    return [
        _with_new_storage(x) if storage and counts[storage] > 1 else x
        for x, storage in zip(inputs, storages, strict=True)
    ]


def held_by(module: fx.GraphModule) -> list[Tensor]:
    """The inputs that Dynamo has made attributes of its graph, as it does an optimizer's."""
    named = module.named_parameters, module.named_buffers
    return [x for tensors in named for _, x in tensors(remove_duplicate=False)]


def _has_own_memory(x: Any) -> bool:
    is_strided = isinstance(x, Tensor) and x.layout == torch.strided and not x.is_nested
    return is_strided and not is_traceable_wrapper_subclass(x) and torch._C._has_storage(x)


def as_fake(x: Tensor) -> Tensor:
    """One of Dynamo's example inputs, with the symbols that its graph uses for sizes."""
    mode = detect_fake_mode([x])
    if isinstance(x, FakeTensor) and x.fake_mode is mode:
        return x
    about = TracingContext.get().tensor_to_context.get(x)
    source = about and about.tensor_source
    return mode.from_tensor(x, static_shapes=False, symbolic_context=about, source=source)


def _with_new_storage(x: Tensor) -> Tensor:
    mode = detect_fake_mode([x])
    if mode is None:  # The backend was called without Dynamo.
        return x
    x = as_fake(x)
    offset, is_computed = x.storage_offset(), not x.is_leaf
    length = offset + 1 + sum((n - 1) * step for n, step in zip(x.shape, x.stride(), strict=True))
    with mode, torch.enable_grad():
        memory = x.new_empty([torch.sym_max(length, 0)], requires_grad=is_computed)
        copy = memory.clone().as_strided(x.shape, x.stride(), offset)
        copy = copy if is_computed else copy.detach().requires_grad_(x.requires_grad)
    torch._C._set_conj(copy, x.is_conj())
    torch._C._set_neg(copy, x.is_neg())
    return copy


class OverlapCheck:
    """Says whether an input that a call mutates shares an element with another input.

    `mutated` has positions among the tensors that the module holds and then its arguments.
    The answer is kept by the tensors' addresses, so a steady step costs a `data_ptr` for each.
    """

    def __init__(
        self, module: fx.GraphModule, example_inputs: Sequence[Any], mutated: Collection[int]
    ) -> None:
        self._mutated, self._held = set(mutated), tuple(held_by(module))
        example_inputs = [*self._held, *example_inputs]
        self._plain = [i for i, x in enumerate(example_inputs) if _has_own_memory(x)]
        self._wrappers = [
            i for i, x in enumerate(example_inputs) if is_traceable_wrapper_subclass(x)
        ]
        placeholders = module.graph.find_nodes(op="placeholder")
        traced = [*self._held, *[node.meta.get("example_value") for node in placeholders]]
        self._dynamic = [
            i for i in self._plain if getattr(traced[i], "_has_symbolic_sizes_strides", True)
        ]
        self._spans = {  # Dynamo guards the sizes and strides of these.
            i: _bytes_spanned(example_inputs[i]) for i in {*self._plain} - {*self._dynamic}
        }
        self._answers: dict[tuple[Any, ...], bool] = {}

    def __call__(self, args: tuple[Any, ...]) -> bool:
        args = self._held + args
        varying = list(map(args.__getitem__, self._dynamic))
        inner = [(i, x) for i in self._wrappers for x in _inner_tensors(args[i])]
        key: tuple[Any, ...] = tuple(map(_address, map(args.__getitem__, self._plain)))
        if varying or inner:
            varying += [x for _, x in inner]
            key = (*key, *[f(x) for x in varying for f in (_address, _shape, Tensor.stride)])
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _ANSWERS_KEPT:
                self._answers.clear()
            tensors = [*[(i, args[i]) for i in self._plain], *inner]
            answer = self._answers[key] = self._search(tensors)
        return answer

    def _search(self, tensors: Sequence[tuple[int, Tensor]]) -> bool:
        """Runs whenever any input has moved, as a decoding step's tokens have, so it must be quick."""
        starts = [_address(x) for _, x in tensors]
        order = sorted(range(len(starts)), key=starts.__getitem__)
        for place, first in enumerate(order):
            i, x = tensors[first]
            end = starts[first] + (self._spans.get(i) or _bytes_spanned(x)) if starts[first] else 0
            for later in range(place + 1, len(order)):
                if starts[order[later]] >= end:
                    break
                j, y = tensors[order[later]]
                if (i in self._mutated or j in self._mutated) and _share(x, y):
                    return True
        return False


def _inner_tensors(x: Any) -> list[Tensor]:
    if not is_traceable_wrapper_subclass(x):
        return [x] if _has_own_memory(x) else []
    return [y for name in x.__tensor_flatten__()[0] for y in _inner_tensors(getattr(x, name))]


def _bytes_spanned(x: Tensor) -> int:
    return x.nbytes if x.is_contiguous() else span(x.shape, x.stride()) * x.itemsize


def _share(a: Tensor, b: Tensor) -> bool:
    """Exactly, so that interleaved views such as `x[:, 0]` and `x[:, 1]` count as separate."""
    try:
        return np.shares_memory(_as_array(a), _as_array(b), max_work=_SEARCH_STEPS)
    except np.exceptions.TooHardError:
        return True


def _as_array(x: Tensor) -> np.ndarray:
    """Only the layout is valid: the memory may be a GPU's."""
    interface = {
        "version": 3,
        "data": (_address(x), True),
        "typestr": f"|V{x.itemsize}",
        "shape": tuple(x.shape),
        "strides": tuple(stride * x.itemsize for stride in x.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
