"""The six jobs in JAX, each step one XLA computation."""

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from tests.bench.jobs import LEARNING_RATE, residual_blocks

EPSILON, MOMENTUM = 1e-5, 0.1


def linear(w, name, x):
    return x @ w[f"{name}.weight"] + w[f"{name}.bias"]


def layer_norm(w, name, x):
    scale = lax.rsqrt(x.var(-1, keepdims=True) + EPSILON) * w[f"{name}.weight"]
    return (x - x.mean(-1, keepdims=True)) * scale + w[f"{name}.bias"]


def conv_norm(job, w, name, x, stride=1):
    """In training, leaves the new running statistics in `w`."""
    kernel = w[f"{name}.conv.weight"]
    padding = [(kernel.shape[0] // 2,) * 2] * 2
    layout = ("NHWC", "HWIO", "NHWC")
    x = lax.conv_general_dilated(x, kernel, (stride, stride), padding, dimension_numbers=layout)
    names = f"{name}.norm.running_mean", f"{name}.norm.running_var"
    mean, variance = (w[each] for each in names)
    if job.trains:
        mean, variance, count = x.mean((0, 1, 2)), x.var((0, 1, 2)), x.size // x.shape[-1]
        for each, value in zip(names, (mean, variance * count / (count - 1)), strict=True):
            w[each] = (1 - MOMENTUM) * w[each] + MOMENTUM * value
    scale = lax.rsqrt(variance + EPSILON) * w[f"{name}.norm.weight"]
    return (x - mean) * scale + w[f"{name}.norm.bias"]


def mlp(job, w, x):
    return linear(w, "head", jax.nn.relu(linear(w, "second", jax.nn.relu(linear(w, "first", x)))))


def gpt(job, w, tokens):
    x = w["token.weight"][tokens] + w["position.weight"]
    for i in range(job.sizes["blocks"]):
        block = f"blocks.{i}"
        qkv = linear(w, f"{block}.qkv", layer_norm(w, f"{block}.attention_norm", x))
        heads = (p.reshape(*tokens.shape, job.sizes["heads"], -1) for p in jnp.split(qkv, 3, -1))
        attended = jax.nn.dot_product_attention(*heads, is_causal=True)
        x = x + linear(w, f"{block}.out", attended.reshape(x.shape))
        hidden = linear(w, f"{block}.up", layer_norm(w, f"{block}.mlp_norm", x))
        x = x + linear(w, f"{block}.down", jax.nn.gelu(hidden))
    return linear(w, "head", layer_norm(w, "norm", x))


def resnet(job, w, x):
    x = jax.nn.relu(conv_norm(job, w, "stem", x, 2))
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
    for i, (_, _, stride) in enumerate(residual_blocks(job.sizes["width"], job.sizes["blocks"])):
        skipped = x if stride == 1 else conv_norm(job, w, f"blocks.{i}.shortcut", x, stride)
        x = jax.nn.relu(conv_norm(job, w, f"blocks.{i}.first", x, stride))
        x = jax.nn.relu(conv_norm(job, w, f"blocks.{i}.second", x) + skipped)
    return linear(w, "head", x.mean((1, 2)))


MODELS = {
    "matmul": lambda job, w, x: x @ w["weight"],
    "softmax": lambda job, w, x: jax.nn.softmax(x),
    "mlp_train": mlp,
    "gpt_train": gpt,
    "resnet_infer": resnet,
    "resnet_train": resnet,
}


def in_native_layout(name, array):
    """As JAX models keep them: channels last, and a layer's inputs before its outputs."""
    if array.ndim == 4:
        return array.transpose((0, 2, 3, 1) if name == "x" else (2, 3, 1, 0))
    is_linear = name.endswith(".weight") and not name.startswith(("token", "position"))
    return array.T if is_linear else array


def adam(weights, gradients, first, second, count):
    first = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, gradients)
    second = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, gradients)

    def update(w, m, v):
        return w - LEARNING_RATE * m / (1 - 0.9**count) / (jnp.sqrt(v / (1 - 0.999**count)) + 1e-8)

    return jax.tree.map(update, weights, first, second), first, second


class Step:
    def __init__(self, job, arrays):
        weights = {
            name: jax.device_put(in_native_layout(name, a).copy()) for name, a in arrays.items()
        }
        self._inputs = weights.pop("x"), weights.pop("y", None)
        self._trains, model = job.trains, MODELS[job.name]
        if not job.trains:
            self._state, self._step = weights, jax.jit(lambda w, x, y: model(job, w, x))
            return

        def loss(weights, statistics, x, y):
            everything = weights | statistics
            chosen = jnp.take_along_axis(
                jax.nn.log_softmax(model(job, everything, x)), y[..., None], -1
            )
            return -chosen.mean(), {name: everything[name] for name in statistics}

        def train(state, x, y):
            weights, first, second, statistics, count = state
            (value, statistics), gradients = jax.value_and_grad(loss, has_aux=True)(
                weights, statistics, x, y
            )
            return value, (*adam(weights, gradients, first, second, count), statistics, count + 1)

        statistics = {name: weights.pop(name) for name in list(weights) if "running" in name}
        moments = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
        self._state = (weights, *moments, statistics, jnp.float32(1))
        self._step = jax.jit(train, donate_argnums=0)

    def __call__(self):
        self._output = None  # Lets the allocator reuse its memory.
        self._output = jax.block_until_ready(self._step(self._state, *self._inputs))
        if self._trains:
            self._output, self._state = self._output

    def result(self):
        return np.array(self._output)
