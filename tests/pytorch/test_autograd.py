"""What autograd does around a compiled graph: saved tensors, unusual gradients and autocast."""

import contextlib

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from tests.pytorch.agreement import assert_close, randn

IN_PLACE_ERROR = "modified by an inplace operation"


def compiled(function, **options):
    return torch.compile(lambda *args: function(*args), backend="uopd", fullgraph=True, **options)


SAVE_THEIR_RESULT = {
    "sigmoid": torch.sigmoid,
    "softmax": lambda x: x.softmax(0),
    "a view of it": lambda x: x.exp().view(-1),
    "a row of it": lambda x: x.relu()[1],
    "two views of it": lambda x: ((y := x.tanh()).t(), y[0])[0],
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SAVE_THEIR_RESULT)
def test_a_write_to_a_saved_output_is_an_error(name, dynamic):
    ours = compiled(SAVE_THEIR_RESULT[name], dynamic=dynamic)
    for function in (SAVE_THEIR_RESULT[name], ours, ours):
        y = function(randn(2, 3))
        y.add_(5)
        with pytest.raises(RuntimeError, match=IN_PLACE_ERROR):
            y.sum().backward()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("changed", ["x", "weight", "bias"])
def test_a_write_to_an_input_is_an_error_only_if_it_is_saved(changed, dynamic):
    ours = compiled(F.linear, dynamic=dynamic)
    for function in (F.linear, ours, ours):
        inputs = {"x": randn(2, 4, 3), "weight": randn(5, 3), "bias": randn(5)}
        y = function(*inputs.values())
        with torch.no_grad():
            inputs[changed][0].zero_()
        is_saved = changed != "bias"
        with (
            pytest.raises(RuntimeError, match=IN_PLACE_ERROR)
            if is_saved
            else contextlib.nullcontext()
        ):
            y.sum().backward()


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_output_that_is_not_saved_may_be_written(dynamic):
    def function(x):
        return (x @ x.t()).view(-1)[1:]

    x = randn(2, 3)
    gradients = [
        torch.autograd.grad(f(x).mul_(3).sum(), x)[0]
        for f in (compiled(function, dynamic=dynamic), function)
    ]
    assert_close(gradients[:1], gradients[1:], 1e-5)


def test_autograd_notices_a_compiled_write_to_a_tensor_that_eager_saved():
    x = randn(4)
    y = x.exp()
    with torch.no_grad():
        compiled(lambda y: y[1:].mul_(2))(y)
    with pytest.raises(RuntimeError, match=IN_PLACE_ERROR):
        y.sum().backward()


def test_outputs_of_an_inference_graph_share_a_version_counter():
    first, second = compiled(lambda x: ((y := x + 1)[:2], y[1:]))(torch.ones(3))
    loss = (first * randn(2)).sum()
    second.zero_()
    with pytest.raises(RuntimeError, match=IN_PLACE_ERROR):
        loss.backward()


def test_a_graph_that_overwrites_what_it_saved_fails_only_in_backward():
    def function(x):
        return x.sigmoid().add_(1) * 2

    x = randn(3)
    y = compiled(function)(x)
    assert_close([y], [function(x)], 1e-6)
    with pytest.raises(RuntimeError, match=IN_PLACE_ERROR):
        y.sum().backward()


def test_writes_that_eager_does_not_count_are_no_error():
    layer, x = nn.BatchNorm1d(2), randn(3, 2)
    loss = layer(x)[0].sum() + compiled(layer)(x * 2)[1].sum()
    with torch.no_grad():
        compiled(lambda weight: weight.data.mul_(2))(layer.weight)
    loss.backward()
    assert layer.bias.grad.tolist() == [2, 2]


def two_heads(x, first, second):
    hidden = x.tanh()
    return (hidden @ first.t()).relu().sqrt(), (hidden[1:] @ second.t()).exp()


@pytest.mark.parametrize("dynamic", [False, True])
def test_backward_skips_the_outputs_that_it_does_not_reach(dynamic):
    ours = compiled(two_heads, dynamic=dynamic)
    for used in ([1], [0, 1], [0], [1]):
        inputs, results = [randn(4, 3), randn(5, 3), randn(2, 3)], []
        for function in (ours, two_heads):
            outputs = function(*inputs)
            for i in {0, 1} - set(used):
                outputs[i].log_()
                with torch.no_grad():
                    inputs[1 + i].neg_()
            loss = sum(outputs[i].sum() for i in used)
            results.append(torch.autograd.grad(loss, inputs, allow_unused=True))
        assert [x is None for x in results[0]] == [x is None for x in results[1]]
        assert_close(*[[x for x in each if x is not None] for each in results], 1e-5)


def test_an_infinite_derivative_of_an_unused_output_does_no_harm():
    x = torch.zeros(2, requires_grad=True)
    compiled(lambda x: (x.sqrt(), x * 2))(x)[1].sum().backward()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.parametrize("earlier_pass", [False, True])
def test_a_write_to_an_output_that_backward_reaches_is_still_an_error(earlier_pass):
    first, second = compiled(two_heads)(randn(4, 3), randn(5, 3), randn(2, 3))
    if earlier_pass:
        first.sum().backward(retain_graph=True)
    second.add_(1)
    with pytest.raises(RuntimeError, match=IN_PLACE_ERROR):
        second.sum().backward()


def test_batched_gradients_run_in_eager(expect_eager):
    x = torch.tensor([1.0, 2], requires_grad=True)
    y = compiled(lambda x: x * x)(x)
    with expect_eager("batched"):
        (jacobian,) = torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
        assert jacobian.tolist() == [[2, 0], [0, 4]]


def test_a_forward_mode_gradient_is_not_dropped(expect_eager):
    square, x = compiled(lambda x: x * x), torch.tensor([1.0, 2])
    square(x)
    with forward_ad.dual_level(), expect_eager("forward-mode"):
        y = square(forward_ad.make_dual(x, torch.ones(2)))
        assert forward_ad.unpack_dual(y).tangent.tolist() == [2, 4]


def negated_lazily(x):
    return torch._neg_view(-x)


def zero_tensor(x):
    return torch._efficientzerotensor(x.shape, dtype=x.dtype)


@pytest.mark.parametrize("shape", [(), (2, 3)], ids=str)
@pytest.mark.parametrize("kind", [zero_tensor, negated_lazily])
def test_a_gradient_whose_values_are_not_in_memory(kind, shape):
    def function(x):
        return x.sin().flatten()[x.numel() // 2 :].sum() + x

    ours, x = compiled(function), randn(*shape)
    for gradient in (torch.randn(shape), kind(torch.randn(shape))):
        actual, expected = (torch.autograd.grad(f(x), x, gradient) for f in (ours, function))
        assert_close(actual, expected, 1e-6)


def test_the_gradient_of_a_sign_is_zero():
    x = randn(3)
    compiled(torch.sin)(x).sgn().sum().backward()
    assert x.grad.tolist() == [0, 0, 0]


@pytest.mark.parametrize("kind", [zero_tensor, negated_lazily])
def test_an_input_whose_values_are_not_in_memory(kind):
    def function(x, weight):
        return (x[1:] + 1) * weight, x.t()

    ours, weight = compiled(function), randn(3)
    for x in (torch.randn(2, 3), kind(torch.randn(2, 3))):
        actual, expected = (
            [*(y := f(x, weight)), *torch.autograd.grad(y[0].sum(), weight)]
            for f in (ours, function)
        )
        assert_close([y.clone() for y in actual], [y.clone() for y in expected], 0)


@pytest.mark.filterwarnings("ignore::uopd.fallback.FallbackWarning")
@pytest.mark.parametrize("view", [torch.conj, lambda z: z.conj().imag], ids=["conj", "neg"])
def test_a_write_to_a_lazy_view(view, monkeypatch):
    monkeypatch.setenv("UOPD_STRICT", "0")
    ours = torch.randn(3, dtype=torch.complex64)
    theirs = ours.clone()
    compiled(lambda x: x.mul_(2).add_(1))(view(ours))
    view(theirs).mul_(2).add_(1)
    assert_close([ours], [theirs], 1e-6)


def test_a_conjugated_gradient():
    def function(x):
        return torch.view_as_complex(x * 2)

    x, gradient = randn(3, 2), torch.randn(3, dtype=torch.complex64).conj()
    assert_close(
        *[torch.autograd.grad(f(x), x, gradient) for f in (compiled(function), function)], 0
    )


def autocast(dtype):
    return torch.autocast("cpu", dtype or torch.float16, enabled=dtype is not None)


def product_in(dtype):
    def product(x, weight):
        with autocast(dtype):
            return x @ weight

    return product


def test_a_float32_region_has_a_float32_gradient():
    x, weight = torch.ones(1, 8, requires_grad=True), torch.full((8, 8), 60000.0)
    with autocast(torch.float16):
        y = compiled(product_in(None))(x, weight)
    y.sum().backward()
    assert x.grad.tolist() == [[480000] * 8]


def assert_same_precision(function, around_forward):
    """Sums of two terms are exact in any order, so results differ only if their types do."""
    ours = compiled(function)
    inputs = [torch.tensor([[1.0, 0], [0, 0]]) * (1 + 2**-9 + 2**-12) for _ in range(2)]
    inputs = [x.requires_grad_() for x in inputs]
    for around_backward in (None, torch.float16, torch.bfloat16, None):
        results = []
        for f in (ours, function):
            with autocast(around_forward):
                y = f(*inputs)
            with autocast(around_backward):
                results.append([y, *torch.autograd.grad(y, inputs, torch.ones_like(y))])
        assert_close(*results, 1e-6)


@pytest.mark.parametrize(
    "outer,inner",
    [(torch.float16, None), (None, torch.float16), (torch.bfloat16, torch.float16), (None, None)],
    ids=str,
)
def test_backward_has_eagers_precision_wherever_it_is_called(outer, inner):
    assert_same_precision(product_in(inner), outer)


def test_a_checkpoint_recomputes_in_the_precision_of_the_forward_pass():
    def block(x, weight):
        return product_in(None)(x, weight).square()

    assert_same_precision(lambda *x: checkpoint(block, *x, use_reentrant=False), torch.bfloat16)


class Float32Product(torch.autograd.Function):
    @staticmethod
    @torch.amp.custom_fwd(device_type="cpu", cast_inputs=torch.float32)
    def forward(context, a, b):
        context.save_for_backward(a, b)
        return a @ b

    @staticmethod
    @torch.amp.custom_bwd(device_type="cpu")
    def backward(context, gradient):
        a, b = context.saved_tensors
        return gradient @ b.t(), a.t() @ gradient


def test_a_custom_backward_keeps_its_own_autocast():
    assert_same_precision(Float32Product.apply, torch.bfloat16)


def test_an_error_under_autocast_leaves_no_stale_casts_of_weights():
    layer, x = nn.Linear(2, 2, bias=False), torch.ones(1, 2)
    with autocast(torch.bfloat16), pytest.raises(RuntimeError, match="beta"):
        compiled(lambda x: F.smooth_l1_loss(x, x, beta=-0.5))(x)
    for value in (1, 2):
        nn.init.constant_(layer.weight, value)
        with autocast(torch.bfloat16):
            assert layer(x).tolist() == [[2 * value] * 2]


def test_tracing_leaves_autocast_as_it_was():
    layer = compiled(nn.Linear(2, 2))
    with autocast(torch.bfloat16):
        assert layer(randn(2, 2)).dtype == torch.bfloat16
        assert torch.is_autocast_enabled("cpu")
    assert layer(randn(2, 2)).dtype == torch.float32
