"""What AOTAutograd makes of one of Dynamo's graphs, in a form that another process can run.

PyTorch has such a form for its own cache: an entry with the wrappers that go around the compiled
forward and backward graphs. It is taken here before PyTorch would store it.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._functorch._aot_autograd import autograd_cache, graph_compile
from torch._functorch._aot_autograd.schemas import MutationType, OutputType
from torch._inductor.output_code import OutputCode

from uopd.torch.traces.store import Uncacheable

Boxed = Callable[[list[Any]], Any]


@dataclasses.dataclass
class Trace:
    """Filled in as AOTAutograd goes."""

    has_own_autocast: bool
    could_record_gradients: bool  # Gradients are enabled, and an input requires one.
    # Positions among the module's own tensors and then its arguments. None if AOTAutograd has
    # merged some of the former because they overlap, which a later call need not do.
    mutated: list[int] | None = dataclasses.field(default_factory=list)
    forward: fx.GraphModule | None = None
    returned: int | None = None  # How many of its outputs the user gets.
    backward: fx.GraphModule | None = None
    prunable: dict[str, int] = dataclasses.field(default_factory=dict)  # For UnusedOutputs.
    entry: Any = None  # PyTorch's, without the compiled graphs.

    def check_complete(self) -> None:
        """Raises Uncacheable unless `wrapped` gives what AOTAutograd did."""
        if self.entry is None or self.mutated is None:
            raise Uncacheable("its inputs overlap, or PyTorch's AOTAutograd cache is off")
        if self.entry.runtime_metadata.tokens:  # PyTorch's entries lack the wrapper for these.
            raise Uncacheable("an op has side effects")

    def needs_wrappers(self) -> bool:
        """False if AOTAutograd's function would only pass its arguments to the forward graph."""
        if (
            self.entry is None
            or self.mutated is None
            or self.backward
            or self.entry.maybe_subclass_meta
        ):
            return True
        about = self.entry.runtime_metadata
        return bool(
            about.tokens
            or about.is_rng_op_functionalized
            or about.dynamic_outputs
            or about.grad_enabled_mutation is not None
            or any(x.output_type != OutputType.non_alias for x in about.output_info)
            or any(x.mutation_type != MutationType.NOT_MUTATED for x in about.input_info)
            or self.could_record_gradients
        )

    def wrapped(self, forward: Boxed, backward: Boxed | None) -> Boxed:
        """AOTAutograd's function, around the compiled graphs."""
        entry = _with_graphs(self.entry, Compiled(forward), backward and Compiled(backward))
        if backward:
            entry.serialized_bw_module = _ForCompiledAutograd(self.backward)
        with torch._C._DisableAutocast():  # As when it was traced.
            return entry.wrap_post_compile([], entry.sanitized_aot_config, {})


class Compiled(OutputCode):
    """A compiled graph, as the type that PyTorch's entries hold."""

    def __init__(self, function: Boxed) -> None:
        self._function = function
        self._boxed_call = True  # AOTAutograd then passes one list.

    def __call__(self, arguments: list[Any]) -> Any:
        return self._function(arguments)

    def post_compile(self, *args: Any) -> None:
        """PyTorch calls this after loading. There is nothing left to do."""


@dataclasses.dataclass
class _ForCompiledAutograd:
    module: fx.GraphModule

    def deserialize(self) -> fx.GraphModule:
        return fx.GraphModule(self.module, copy.deepcopy(self.module.graph))


def _with_graphs(entry: Any, forward: Compiled | None, backward: Compiled | None) -> Any:
    return dataclasses.replace(
        entry,
        compiled_fw=dataclasses.replace(entry.compiled_fw, result=forward),
        compiled_bw=entry.compiled_bw and dataclasses.replace(entry.compiled_bw, result=backward),
    )


@contextlib.contextmanager
def taking_entry(module: fx.GraphModule, trace: Trace) -> Iterator[None]:
    """Has AOTAutograd miss its own cache for `module`, and give its entry to `trace`.

    PyTorch has no hook for either. Other graphs, as of a nested compile, are unaffected.
    """
    cache, nonce = autograd_cache.AOTAutogradCache, uuid.uuid4().hex
    their_key, their_save = autograd_cache.autograd_cache_key, cache.save
    serialize = graph_compile.serialize_graph_module  # It is slow, and only their entries need it.

    def key(graph: Any, *args: Any, **options: Any) -> tuple[str, Sequence[str]]:
        return (nonce, []) if graph is module else their_key(graph, *args, **options)

    def save(key: str, entry: Any, *args: Any, **options: Any) -> None:
        if key != nonce:
            if entry.serialized_bw_module is not None:
                entry.serialized_bw_module = serialize(entry.serialized_bw_module)
            their_save(key, entry, *args, **options)
            return
        texts = [field.name for field in dataclasses.fields(entry) if field.name.endswith("_str")]
        trace.entry = dataclasses.replace(
            _with_graphs(entry, None, None),
            sanitized_aot_config=dataclasses.replace(
                entry.sanitized_aot_config,
                aot_autograd_arg_pos_to_source=None,
                precompile_backend_id=None,
            ),
            **dict.fromkeys([*texts, "guards_expr", "serialized_bw_module"]),
        )

    settings = {"force_autograd_cache": True, "bundled_autograd_cache": True}
    with (
        torch._functorch.config.patch(**settings, enable_remote_autograd_cache=False),
        mock.patch.object(autograd_cache, "autograd_cache_key", key),
        mock.patch.object(cache, "save", staticmethod(save)),
        mock.patch.object(graph_compile, "serialize_graph_module", lambda backward: backward),
    ):
        yield
