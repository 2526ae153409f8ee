"""Compiles a model in place for a training loop that is not the user's own, such as Trainer's."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_leaves

from uopd import settings
from uopd.torch.options import parse_options

_Model = TypeVar("_Model", bound=torch.nn.Module)


def compile_model(model: _Model, **options: Any) -> _Model:
    """Like `model.compile(backend="uopd", **options)`, but quicker to start.

    One trace serves batches of all sizes, and a later run does not wait for Dynamo.
    Returns the model itself, with its class, its parameters' names and its checkpoints unchanged.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"compile_model takes a torch.nn.Module, not {type(model).__name__}")
    chosen = dataclasses.asdict(parse_options(options.pop("mode", None), None))
    chosen |= {"skip_dynamo": True, **(options.pop("options", None) or {})}
    model.compile(backend="uopd", options=chosen, **options)
    model._compiled_call_impl = _Call(model, is_dynamic=options.get("dynamic") is not False)
    return model


class _Call:
    def __init__(self, model: torch.nn.Module, is_dynamic: bool) -> None:
        self._eager, self._compiled = model._call_impl, model._compiled_call_impl
        self._is_dynamic = is_dynamic
        self._previous_batch = 0
        self._compiles_single_samples = False

    def __call__(self, *args: Any, **named: Any) -> Any:
        if torch.compiler.is_compiling():  # A function or a model around this one is compiled too.
            return self._eager(*args, **named)
        tensors = [x for x in tree_leaves((args, named)) if type(x) is torch.Tensor]
        if self._is_a_last_sample(max((len(x) for x in tensors if x.dim() > 1), default=0)):
            return self._eager(*args, **named)
        for x in tensors if self._is_dynamic else ():
            # Tokens, labels and masks have their length next. A float's next axis is often features.
            axes = min(x.dim(), 1 if x.is_floating_point() else 2)
            torch._dynamo.maybe_mark_dynamic(x, list(range(axes)))
        return self._compiled(*args, **named)

    def _is_a_last_sample(self, batch: int) -> bool:
        """Dynamo traces again for a batch of one, which is not worth it for the end of an epoch."""
        follows_larger, self._previous_batch = self._previous_batch > 1, batch
        if batch != 1 or self._compiles_single_samples:
            return False
        self._compiles_single_samples = not follows_larger or settings.current().strict
        return not self._compiles_single_samples
