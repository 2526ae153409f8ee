"""A run of supported nodes, compiled for each range of sizes that it meets."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import sympy
import torch
from torch import fx
from torch.autograd import profiler
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

import uopd
from uopd.errors import UopdError
from uopd.torch import profiling
from uopd.torch.interpreter import Interpreter
from uopd.torch.launch import is_capturing, launcher_for, precompile, tune
from uopd.torch.nodes import is_view, symbols_in, tensors_of
from uopd.torch.options import current_options
from uopd.torch.origins import add_origins
from uopd.torch.placement import Place
from uopd.torch.retries import Retry, current_outage, retry_after
from uopd.torch.sizes import (
    Bounds,
    NeedsConstant,
    Size,
    Symbol,
    depends_on_data,
    substitute,
    unwrap,
    window_sizes,
)
from uopd.torch.traces.translations import translate
from uopd.torch.translate import Translation
from uopd.torch.variant import Function, Variant
from uopd.v1.graph_pb2 import Graph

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
        self._place, self._options = place, current_options()
        self._nodes, self._inputs, self._outputs = nodes, inputs, outputs
        self._ranges = ranges  # What PyTorch knows of each symbol, in the order of the values.
        self._constants: set[Symbol] = set()
        self._headrooms: Sequence[int] = _HEADROOMS
        self._variants: collections.deque[Variant] = collections.deque(maxlen=_VARIANTS_KEPT)
        self._translated: tuple[tuple[int, ...], Translation, Bounds] | None = None
        self._failures = 0
        self._retry: Retry | None = None  # Until it is over, no more variants are compiled.
        self._is_refused = False  # The daemon can never compile these nodes.
        self._function_for = functools.lru_cache(1024)(self._find_function)

    def __call__(self, values: tuple[int, ...], *inputs: torch.Tensor) -> list[torch.Tensor]:
        if not profiler._is_profiler_enabled:
            return self._function_for(values)(inputs)
        with profiling.recording(self._name):
            return self._function_for(values)(inputs)

    @functools.cached_property
    def _name(self) -> str:
        return profiling.program_name(self._nodes)

    def prepare(self, values: tuple[int, ...]) -> Translation:
        """Translates for the first call, so that an UnsupportedNode is raised before any runs."""
        self._translated = (values, *self._translate(dict(zip(self._ranges, values, strict=True))))
        return self._translated[1]

    def prepared(self) -> list[tuple[Graph, Place]]:
        """The graph that `prepare` made, if it has one and has yet to be compiled."""
        graph = self._translated[1].graph if self._translated else None
        return [] if graph is None else [(graph, self._place)]

    def _find_function(self, key: tuple[int, ...]) -> Function:
        values = dict(zip(self._ranges, key, strict=True))
        for variant in list(self._variants):
            if variant.covers(values):
                return variant.bind(values)
        self._retry = self._retry or current_outage()
        if not self._retry and not self._is_refused and (added := self._add_variant(key, values)):
            return added.bind(values)
        interpreter = Interpreter(self._nodes, self._inputs, self._outputs, values)
        if self._is_refused:
            return interpreter
        return functools.partial(self._run_until_retry, key, interpreter)

    def _add_variant(self, key: tuple[int, ...], values: Mapping[Symbol, int]) -> Variant | None:
        """None, after a warning, if the nodes must run in eager for now."""
        ready = self._translated if self._translated and self._translated[0] == key else None
        try:
            ready = ready or (key, *self._translate(values))
            variant = self._compile(values, *ready[1:])
        except UopdError as error:
            self._translated, graph = ready, ready[1].graph if ready else None
            request = functools.partial(precompile, uopd.default_client(), graph, self._place)
            self._retry = retry_after(error, request, self._failures)
            self._failures += 1
            self._is_refused = self._retry is None
            return None
        self._translated, self._failures = None, 0
        self._variants.append(variant)
        return variant

    def _run_until_retry(
        self, key: tuple[int, ...], interpreter: Interpreter, inputs: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        retry = self._retry
        if (retry and not retry.is_over) or is_capturing(self._place):
            return interpreter(inputs)
        self._retry = None
        self._function_for.cache_clear()
        return self._function_for(key)(inputs)

    def _compile(
        self, values: Mapping[Symbol, int], translation: Translation, bounds: Bounds
    ) -> Variant:
        """Narrows the bounds if the intermediates, which only the compiler knows, are too large."""
        variant = self._variant(translation, bounds)
        while variant.arena_bytes > _BUDGET_BYTES and self._headrooms:
            self._headrooms = self._headrooms[1:]
            if self._choose_bounds(values) != bounds:
                translation, bounds = self._translate(values)
                variant = self._variant(translation, bounds)
        return variant

    def _variant(self, translation: Translation, bounds: Bounds) -> Variant:
        if translation.graph is not None and self._options.tune_seconds:
            tune(translation.graph, self._place, self._options.tune_seconds)
        launcher = None if translation.graph is None else launcher_for(translation, self._place)
        return Variant(translation, bounds, self._place, launcher)

    def _translate(self, values: Mapping[Symbol, int]) -> tuple[Translation, Bounds]:
        while True:
            bounds = self._choose_bounds(values)
            try:
                parts = self._nodes, self._inputs, self._outputs
                translation = translate(*parts, self._place, values, bounds)
            except NeedsConstant as needed:
                if not needed.symbols - self._constants:
                    raise
                self._constants |= needed.symbols
                continue
            # Added only now, as the translation may be shared with jobs at other paths.
            if translation.graph is not None:
                add_origins(translation.graph.origins, self._nodes, translation.starts)
            return translation, bounds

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
        free = {
            symbol: value
            for symbol, value in values.items()
            if symbol not in self._constants and abs(value) < 2**31
            if value >= 0 or depends_on_data([symbol])
        }

        def around(share: float, headroom: int, least: int = _SMALL_SIZE) -> Bounds:
            bounds = dict(fixed)
            for symbol, value in free.items():
                far = headroom << (max(abs(value), least) - 1).bit_length()
                low, high = (value * share, far) if value >= 0 else (-far, -1)
                known = self._ranges[symbol]
                bounds[symbol] = (int(max(low, known.lower)), int(min(high, known.upper)))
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
