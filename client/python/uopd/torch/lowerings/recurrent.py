"""CUDA's fused LSTM and GRU cells. What they keep for their gradients is laid out as in eager."""

from __future__ import annotations

from uopd.torch import movement
from uopd.torch.expr import Expr
from uopd.torch.lowerings.table import Call, aten, lowers
from uopd.torch.lowerings.transcendental import sigmoid, tanh
from uopd.torch.sizes import constants

Maybe = Expr | None


def _pieces(x: Expr, count: int, bias: Maybe = None) -> list[Expr]:
    x = x.widen() if bias is None else x.widen() + bias.widen()
    width = constants(x.shape[-1:])[0] // count
    return [x.narrow(-1, i * width, width) for i in range(count)]


@lowers(aten._thnn_fused_lstm_cell)
def lstm_cell(
    op: Call, of_input: Expr, of_hidden: Expr, cell: Expr, input_bias: Maybe, hidden_bias: Maybe
) -> list[Expr]:
    pairs = zip(_pieces(of_input, 4, input_bias), _pieces(of_hidden, 4, hidden_bias), strict=True)
    gates = [(tanh if i == 2 else sigmoid)(a + b) for i, (a, b) in enumerate(pairs)]
    admit, keep, news, show = gates
    cell = keep * cell.widen() + admit * news
    return [show * tanh(cell), cell, movement.concat(gates, -1)]


@lowers(aten._thnn_fused_lstm_cell_backward_impl)
def lstm_cell_backward(
    op: Call, of_hidden: Maybe, of_cell: Maybe, old: Expr, new: Expr, gates: Expr, has_bias: bool
) -> list[Expr]:
    admit, keep, news, show = _pieces(gates, 4)
    shown = tanh(new.widen())
    of_hidden, of_cell = (shown.like(0 if x is None else x) for x in (of_hidden, of_cell))
    of_cell += of_hidden * show * (1 - shown * shown)
    parts = [
        of_cell * news * admit * (1 - admit),
        of_cell * old.widen() * keep * (1 - keep),
        of_cell * admit * (1 - news * news),
        of_hidden * shown * show * (1 - show),
    ]
    of_gates = movement.concat(parts, -1)
    return [of_gates, of_cell * keep, of_gates.sum([0])]


@lowers(aten._thnn_fused_gru_cell)
def gru_cell(
    op: Call, of_input: Expr, of_hidden: Expr, hidden: Expr, input_bias: Maybe, hidden_bias: Maybe
) -> list[Expr]:
    a, b, hidden = (
        _pieces(of_input, 3, input_bias),
        _pieces(of_hidden, 3, hidden_bias),
        hidden.widen(),
    )
    reset, keep = sigmoid(a[0] + b[0]), sigmoid(a[1] + b[1])
    news = tanh(a[2] + reset * b[2])
    return [news + keep * (hidden - news), movement.concat([reset, keep, news, hidden, b[2]], -1)]


@lowers(aten._thnn_fused_gru_cell_backward)
def gru_cell_backward(op: Call, grad: Expr, kept: Expr, has_bias: bool) -> list[Expr]:
    (reset, keep, news, hidden, recalled), grad = _pieces(kept, 5), grad.widen()
    of_news = grad * (1 - keep) * (1 - news * news)
    shared = [of_news * recalled * reset * (1 - reset), grad * (hidden - news) * keep * (1 - keep)]
    of_input, of_hidden = (movement.concat([*shared, x], -1) for x in (of_news, of_news * reset))
    return [of_input, of_hidden, grad * keep, of_input.sum([0]), of_hidden.sum([0])]
