"""A run of supported nodes, compiled for each range of sizes that it meets."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from uopd.errors import SettingsError, UopdError
from uopd.fallback import fall_back
from uopd.torch.nodes import example, is_number, is_view, symbols_in, tensors_of
from uopd.torch.placement import Place
from uopd.torch.sizes import Bounds, NeedsConstant, Size, Symbol, substitute, unwrap, window_sizes
from uopd.torch.translate import Translation
from uopd.torch.variant import Variant

# A variable's upper bound is a power of two: as many times its first value as fits the budget,
# which is for all of the tensors with symbolic sizes, laid out at their bounds, and again for the
# program's own intermediates.
_HEADROOMS = (16, 4, 2)
_SMALL_SIZE = 16
_BUDGET_BYTES = 2 << 30
_VARIANTS_KEPT = 64


class Segment:
    """Called with the values of the graph's symbols and its input tensors. Thread-safe."""

    def __init__(
        self,
        nodes: Sequence[fx.Node],
        inputs: Sequence[fx.Node],
        outputs: Sequence[fx.Node],
        place: Place,
        ranges: Mapping[Symbol, Any],
    ) -> None:
        self._place = place
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._ranges = ranges  # What PyTorch knows of each symbol, in the order of the values.
        self._constants: set[Symbol] = set()
        self._headrooms: Sequence[int] = _HEADROOMS
        self._variants: collections.deque[Variant] = collections.deque(maxlen=_VARIANTS_KEPT)
        self._translated: tuple[tuple[int, ...], Translation, Bounds] | None = None
        self._has_failed = False
        self._function_for = functools.lru_cache(1024)(self._find_function)

    def __call__(self, values: tuple[int, ...], *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self._function_for(values)(inputs)

    def prepare(self, values: tuple[int, ...]) -> None:
        """Translates for the first call, so that an UnsupportedNode is raised before any runs."""
        self._translated = (values, *self._translate(dict(zip(self._ranges, values, strict=True))))

    def _find_function(self, key: tuple[int, ...]) -> Callable[[Any], list[torch.Tensor]]:
        values = dict(zip(self._ranges, key, strict=True))
        for variant in list(self._variants):
            if variant.covers(values):
                return variant.bind(values)
        if not self._has_failed:
            ready, self._translated = self._translated, None
            try:
                translated = ready[1:] if ready and ready[0] == key else self._translate(values)
                variant = self._compile(values, *translated)
                self._variants.append(variant)
                return variant.bind(values)
            except SettingsError:
                raise
            except UopdError as error:
                fall_back(error)
                self._has_failed = True
        return functools.partial(self._run_eagerly, values)

    def _compile(
        self, values: Mapping[Symbol, int], translation: Translation, bounds: Bounds
    ) -> Variant:
        """Narrows the bounds if the intermediates, which only the compiler knows, are too large."""
        variant = Variant(translation, bounds, self._place)
        while variant.arena_bytes > _BUDGET_BYTES and self._headrooms:
            self._headrooms = self._headrooms[1:]
            if self._choose_bounds(values) != bounds:
                translation, bounds = self._translate(values)
                variant = Variant(translation, bounds, self._place)
        return variant

    def _translate(self, values: Mapping[Symbol, int]) -> tuple[Translation, Bounds]:
        while True:
            bounds = self._choose_bounds(values)
            try:
                parts = self._nodes, self._inputs, self._outputs
                return Translation(*parts, self._place.device, values, bounds), bounds
            except NeedsConstant as needed:
                if not needed.symbols - self._constants:
                    raise
                self._constants |= needed.symbols

    def _choose_bounds(self, values: Mapping[Symbol, int]) -> Bounds:
        if not values:
            return {}
        dynamic = [node for node in (*self._inputs, *self._nodes) if symbols_in(node)]
        sizes = {unwrap(size) for node in dynamic for x in tensors_of(node) for size in x.shape}
        stored = collections.Counter(
            (math.prod(map(unwrap, x.shape)) * x.dtype.itemsize)
            for node in dynamic
            if not is_view(node) or node in self._inputs
            for x in tensors_of(node)
        )
        windows = {size: substitute(size, values) for size in window_sizes(sizes)}
        fixed = {size: (value, value) for size, value in {**values, **windows}.items()}
        free = {s: v for s, v in values.items() if s not in self._constants and 0 <= v < 2**31}

        def around(share: float, headroom: int, least: int = _SMALL_SIZE) -> Bounds:
            bounds = dict(fixed)
            for symbol, value in free.items():
                known, power = self._ranges[symbol], 1 << (max(value, least) - 1).bit_length()
                low, high = max(value * share, known.lower, 0), min(headroom * power, known.upper)
                bounds[symbol] = (int(low), int(high))
            return bounds

        def span(size: Size, bounds: Bounds) -> Any:
            ranges = {symbol: ValueRanges(*bounds[symbol]) for symbol in values}
            return bound_sympy(sympy.sympify(substitute(size, windows)), ranges)

        total = sum(size * count for size, count in stored.items())

        def widest(share: float) -> Bounds:
            roomy = (around(share, headroom) for headroom in self._headrooms)
            fitting = (each for each in roomy if span(total, each).upper <= _BUDGET_BYTES)
            return next(fitting, around(share, 1, 1))

        # Kernels need fewer checks if no size, such as n - 3, is negative within the bounds.
        for bounds in map(widest, (0, 0.5, 1)):
            if all(isinstance(size, int) or span(size, bounds).lower >= 0 for size in sizes):
                return bounds
        return widest(0)

    def _run_eagerly(self, values: Mapping[Symbol, int], inputs: Any) -> list[torch.Tensor]:
        results = dict(zip(self._inputs, inputs, strict=True))

        def argument(node: fx.Node) -> Any:
            return substitute(unwrap(example(node)), values) if is_number(node) else results[node]

        last_reader = {source: node for node in self._nodes for source in node.all_input_nodes}
        for node in self._nodes:
            args, options = fx.node.map_arg((node.args, node.kwargs), argument)
            with torch._C._DisableAutocast():
                results[node] = node.target(*args, **options)
            for source in node.all_input_nodes:
                if last_reader[source] is node and source not in self._outputs:
                    results.pop(source, None)
        return [results[node] for node in self._outputs]
