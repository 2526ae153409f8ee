"""`flex_attention`, in plain ops that the compiler fuses as it does any other attention."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from uopd.torch.attention import TENSORS, Attention, softmax_in_parts

aten = torch.ops.aten


def replace_flex_attention(module: fx.GraphModule) -> None:
    """In one of Dynamo's graphs, and in the bodies of its checkpoints and the like."""
    for each in [each for each in module.modules() if isinstance(each, fx.GraphModule)]:
        calls = [x for x in each.graph.nodes if _is_flex_attention(x.target)]
        for node in calls:
            order = node.meta["example_value"][0].dim_order()
            node.target, node.args = _flex_attention, (order, *node.args)
        if calls:
            each.recompile()


def _is_flex_attention(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator) and target.name() == "flex_attention"


def _flex_attention(
    order: Sequence[int],
    q: Tensor,
    k: Tensor,
    v: Tensor,
    score_mod: fx.GraphModule,
    block_mask: tuple[Any, ...],
    scale: float,
    kernel_options: dict[str, Any],
    score_tensors: Sequence[Any] = (),
    mask_tensors: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The higher-order op's results, with the output's axes in this `order` in memory."""
    kind = q.device.type
    if torch.is_autocast_enabled(kind) and q.dtype != torch.float64:
        q, k, v = (x.to(torch.get_autocast_dtype(kind)) for x in (q, k, v))
    k, v = (x.expand(q.shape[0], -1, -1, -1) for x in (k, v))
    rules = _Rules(score_mod, block_mask[-1], block_mask[-3:-1], scale, len(score_tensors))
    with torch.autocast(kind, enabled=False):
        out, log_total, peak = _FlexAttention.apply(
            rules, q, k, v, *score_tensors, *block_mask[2:6], *mask_tensors
        )
    laid_out = torch.empty_permuted(out.shape, order, dtype=out.dtype, device=out.device)
    unit = 1 if kernel_options.get("BACKEND") == "FLASH" else math.log(2)
    return laid_out.copy_(out), log_total / unit, peak / unit


class _Rules(NamedTuple):
    """What a call does to the scores.

    Its `captured` values are those of `score_mod`, then the block mask's counts and lists of partial
    and of full blocks, and then those of `mask_mod`.
    """

    score_mod: fx.GraphModule
    mask_mod: fx.GraphModule
    block_size: tuple[int, ...]
    scale: float
    score_values: int

    def changed(self, scores: Tensor, captured: Sequence[Any]) -> Tensor:
        """`scores` has the axes of Attention's."""
        flat = scores.flatten(1, 2)
        results = _at_each_score(self.score_mod, flat, [flat], captured[: self.score_values])
        return results.to(scores.dtype).reshape(scores.shape)

    def seen(self, scores: Tensor, captured: Sequence[Any]) -> Tensor:
        """Where the mask function holds, within the blocks that the block mask lists."""
        flat, lists = scores.flatten(1, 2), captured[self.score_values :]
        seen = _at_each_score(self.mask_mod, flat, [], lists[4:])
        if min(self.block_size) < 2**30:  # PyTorch's size for no block mask.
            listed = _listed_blocks(lists[:4], -(-flat.shape[3] // self.block_size[1]))
            for axis in (-2, -1):
                listed = listed.repeat_interleave(self.block_size[axis], axis)
                listed = listed.narrow(axis, 0, flat.shape[axis])
            seen = seen & listed
        return seen.reshape(scores.shape)


def _positions(x: Tensor, axis: int) -> Tensor:
    return torch.arange(x.shape[axis], device=x.device)


def _listed_blocks(lists: Sequence[Tensor | None], columns: int) -> Tensor:
    """Whether the block mask has each block. An entry that is not in use marks a spare column."""
    marks = []
    for counts, indices in (lists[:2], lists[2:]):
        if counts is not None and indices is not None:
            in_use = torch.arange(indices.shape[-1], device=indices.device) < counts[..., None]
            marks.append(indices.long().clamp(max=columns).where(in_use, columns))
    joined = torch.cat(marks, -1)
    return joined.new_zeros((*joined.shape[:3], columns + 1), dtype=torch.bool).scatter(
        -1, joined, True
    )


class _ScalarFunction(fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        """Python's indexing would read the value of an index that has no axes."""
        if target is operator.getitem and isinstance(args[0], Tensor):
            table, indices = args[0], args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(map(torch.is_tensor, indices)):
                return aten.index(table, [_as_index(x, table) for x in indices])
        return super().call_function(target, args, kwargs)


def _as_index(index: Any, table: Tensor) -> Tensor:
    return index if torch.is_tensor(index) else table.new_full((), index, dtype=torch.int64)


def _at_each_score(
    module: fx.GraphModule, like: Tensor, scores: list[Tensor], captured: Sequence[Any]
) -> Tensor:
    """Maps a function of one score and its batch, head, query and key over those four axes."""

    def at_one(*arguments: Tensor) -> Any:
        return _ScalarFunction(module).run(*arguments, *captured)

    function: Callable[..., Tensor] = at_one
    for axis in reversed(range(4)):
        dims = [0] * len(scores) + [0 if i == axis else None for i in range(4)]
        function = torch.vmap(function, in_dims=tuple(dims))
    return function(*scores, *(_positions(like, axis) for axis in range(4)))


class _FlexAttention(torch.autograd.Function):
    """Saves only its arguments and results. Backward computes the scores again."""

    @staticmethod
    def forward(
        context: Any, rules: _Rules, q: Tensor, k: Tensor, v: Tensor, *captured: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        attention = Attention(TENSORS, q, k, v, rules.scale)
        seen = rules.seen(attention.scores, captured)
        attention.scores = rules.changed(attention.scores, captured).where(seen, -math.inf)
        weights, shift, log_sum = softmax_in_parts(attention.scores)
        out = attention.mix(weights).flatten(1, 2).to(q.dtype)
        peak = attention.scores.amax(-1).flatten(1, 2)
        tensors = [x if torch.is_tensor(x) else None for x in captured]
        context.save_for_backward(q, k, v, out, shift, log_sum, *tensors)
        context.rules = rules
        context.numbers = [None if torch.is_tensor(x) else x for x in captured]
        context.mark_non_differentiable(peak)
        context.set_materialize_grads(False)
        return out, peak + log_sum.reshape(peak.shape), peak

    @staticmethod
    def backward(context: Any, grad: Tensor | None, of_log_total: Tensor | None, _: None) -> Any:
        q, k, v, out, shift, log_sum, *tensors = context.saved_tensors
        captured = [
            number if x is None else x.detach().requires_grad_(is_learned)
            for x, number, is_learned in zip(
                tensors, context.numbers, context.needs_input_grad[4:], strict=True
            )
        ]
        learned = [x for x in captured if torch.is_tensor(x) and x.requires_grad]
        grad = torch.zeros_like(out) if grad is None else grad
        attention = Attention(TENSORS, q, k, v, context.rules.scale)
        products = attention.scores.detach().requires_grad_()
        with torch.enable_grad():
            scores = context.rules.changed(products, captured)
        seen = context.rules.seen(products, captured)
        weights = (scores.where(seen, -math.inf) - shift - log_sum).exp()
        of_scores = attention.score_gradients(weights, grad, out)
        if of_log_total is not None:
            of_scores = of_scores + weights * of_log_total.reshape((*weights.shape[:4], 1))
        # A function that ignores the score passes no gradient on to it.
        sources = [products, *learned]
        of_products, *of_learned = (
            torch.autograd.grad(scores, sources, of_scores, materialize_grads=True)
            if scores.requires_grad
            else map(torch.zeros_like, sources)
        )
        of_inputs = attention.input_gradients(weights, grad, of_products.where(seen, 0))
        gradients = iter(of_learned)
        return (
            None,
            *(x.flatten(1, 2).to(q.dtype) for x in of_inputs),
            *(next(gradients) if needs else None for needs in context.needs_input_grad[4:]),
        )
