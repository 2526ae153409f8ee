"""The six jobs' sizes, weights and inputs, which every framework shares so that results compare."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

Arrays = dict[str, np.ndarray]

LEARNING_RATE = 1e-4


@dataclass(frozen=True)
class Job:
    """One job at one size. `arrays` has the weights by name, the input "x" and any labels "y"."""

    name: str
    sizes: dict[str, int]

    @property
    def trains(self) -> bool:
        return self.name.endswith("_train")

    @property
    def autocasts(self) -> bool:
        return "bfloat16" in self.name

    def arrays(self) -> Arrays:
        return _ARRAYS[self.name](np.random.default_rng(0), **self.sizes)


SIZES: dict[str, dict[str, dict[str, int]]] = {
    "full": {
        "matmul": {"m": 1024, "n": 1024, "k": 1024},
        "softmax": {"rows": 4096, "columns": 1024},
        "mlp_train": {"batch": 256, "inputs": 784, "hidden": 512, "classes": 10},
        "gpt_train": {
            "batch": 8,
            "tokens": 128,
            "width": 256,
            "heads": 4,
            "blocks": 4,
            "vocabulary": 2048,
        },
        "resnet_infer": {"batch": 1, "image": 224, "width": 64, "blocks": 2, "classes": 1000},
        "resnet_train": {"batch": 16, "image": 64, "width": 64, "blocks": 2, "classes": 10},
    },
    "odd": {
        "matmul": {"m": 1021, "n": 1031, "k": 997},
        "softmax": {"rows": 4001, "columns": 1003},
        "mlp_train": {"batch": 251, "inputs": 781, "hidden": 509, "classes": 11},
        "gpt_train": {
            "batch": 7,
            "tokens": 131,
            "width": 250,
            "heads": 5,
            "blocks": 4,
            "vocabulary": 2039,
        },
        "resnet_infer": {"batch": 1, "image": 217, "width": 60, "blocks": 2, "classes": 997},
        "resnet_train": {"batch": 13, "image": 67, "width": 60, "blocks": 2, "classes": 11},
    },
    "small": {
        "matmul": {"m": 67, "n": 131, "k": 93},
        "softmax": {"rows": 37, "columns": 101},
        "mlp_train": {"batch": 19, "inputs": 50, "hidden": 33, "classes": 7},
        "gpt_train": {
            "batch": 3,
            "tokens": 11,
            "width": 24,
            "heads": 2,
            "blocks": 1,
            "vocabulary": 53,
        },
        "resnet_infer": {"batch": 1, "image": 45, "width": 6, "blocks": 1, "classes": 7},
        "resnet_train": {"batch": 5, "image": 37, "width": 6, "blocks": 1, "classes": 7},
    },
}
NAMES = tuple(SIZES["full"])
_LLAMA = {"batch": 1, "tokens": 2048, "width": 512, "heads": 8, "blocks": 4, "vocabulary": 32000}
# The sizes of transformers' models, which only PyTorch runs. It downloads distilgpt2's weights.
TRANSFORMERS = {
    "distilgpt2_train": {"batch": 2, "tokens": 128},
    "distilgpt2_generate": {"batch": 1, "tokens": 16, "new_tokens": 64},
    "llama_train": _LLAMA,
    "llama_bfloat16_train": _LLAMA,
}


def residual_blocks(width: int, blocks: int) -> Iterator[tuple[int, int, int]]:
    """Input channels, output channels and stride of each block; ResNet-18 is (64, 2)."""
    channels = width
    for stage in range(4):
        for block in range(blocks):
            yield channels, width << stage, 2 if stage and not block else 1
            channels = width << stage


def _normal(rng: np.random.Generator, *shape: int, scale: float = 1.0) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32) * np.float32(scale)


def _labels(rng: np.random.Generator, classes: int, *shape: int) -> np.ndarray:
    return rng.integers(classes, size=shape, dtype=np.int32)


def _linear(rng: np.random.Generator, name: str, inputs: int, outputs: int) -> Arrays:
    return {
        f"{name}.weight": _normal(rng, outputs, inputs, scale=inputs**-0.5),
        f"{name}.bias": _normal(rng, outputs, scale=0.1),
    }


def _norm(rng: np.random.Generator, name: str, width: int) -> Arrays:
    return {
        f"{name}.weight": 1 + _normal(rng, width, scale=0.1),
        f"{name}.bias": _normal(rng, width, scale=0.1),
    }


def _conv_norm(rng: np.random.Generator, name: str, inputs: int, outputs: int, size: int) -> Arrays:
    shape = (outputs, inputs, size, size)
    return {
        f"{name}.conv.weight": _normal(rng, *shape, scale=math.prod(shape[1:]) ** -0.5),
        **_norm(rng, f"{name}.norm", outputs),
        f"{name}.norm.running_mean": _normal(rng, outputs, scale=0.1),
        f"{name}.norm.running_var": 1 + np.abs(_normal(rng, outputs, scale=0.1)),
    }


def _matmul(rng: np.random.Generator, m: int, n: int, k: int) -> Arrays:
    return {"x": _normal(rng, m, k), "weight": _normal(rng, k, n)}


def _softmax(rng: np.random.Generator, rows: int, columns: int) -> Arrays:
    return {"x": _normal(rng, rows, columns)}


def _mlp(rng: np.random.Generator, batch: int, inputs: int, hidden: int, classes: int) -> Arrays:
    return {
        "x": _normal(rng, batch, inputs),
        "y": _labels(rng, classes, batch),
        **_linear(rng, "first", inputs, hidden),
        **_linear(rng, "second", hidden, hidden),
        **_linear(rng, "head", hidden, classes),
    }


def _gpt(
    rng: np.random.Generator,
    batch: int,
    tokens: int,
    width: int,
    heads: int,
    blocks: int,
    vocabulary: int,
) -> Arrays:
    if width % heads:
        raise ValueError(f"width {width} is not a multiple of heads {heads}")
    arrays = {
        "x": _labels(rng, vocabulary, batch, tokens),
        "y": _labels(rng, vocabulary, batch, tokens),
        "token.weight": _normal(rng, vocabulary, width),
        "position.weight": _normal(rng, tokens, width),
        **_norm(rng, "norm", width),
        **_linear(rng, "head", width, vocabulary),
    }
    for i in range(blocks):
        arrays |= _norm(rng, f"blocks.{i}.attention_norm", width)
        arrays |= _linear(rng, f"blocks.{i}.qkv", width, 3 * width)
        arrays |= _linear(rng, f"blocks.{i}.out", width, width)
        arrays |= _norm(rng, f"blocks.{i}.mlp_norm", width)
        arrays |= _linear(rng, f"blocks.{i}.up", width, 4 * width)
        arrays |= _linear(rng, f"blocks.{i}.down", 4 * width, width)
    return arrays


def _text(
    rng: np.random.Generator, batch: int, tokens: int, vocabulary: int = 50257, **_: int
) -> Arrays:
    return {name: _labels(rng, vocabulary, batch, tokens) for name in "xy"}


def _resnet(
    rng: np.random.Generator, batch: int, image: int, width: int, blocks: int, classes: int
) -> Arrays:
    arrays = {
        "x": _normal(rng, batch, 3, image, image),
        "y": _labels(rng, classes, batch),
        **_conv_norm(rng, "stem", 3, width, 7),
        **_linear(rng, "head", 8 * width, classes),
    }
    for i, (inputs, outputs, stride) in enumerate(residual_blocks(width, blocks)):
        arrays |= _conv_norm(rng, f"blocks.{i}.first", inputs, outputs, 3)
        arrays |= _conv_norm(rng, f"blocks.{i}.second", outputs, outputs, 3)
        if stride != 1:
            arrays |= _conv_norm(rng, f"blocks.{i}.shortcut", inputs, outputs, 1)
    return arrays


_ARRAYS: dict[str, Callable[..., Arrays]] = {
    **dict.fromkeys(TRANSFORMERS, _text),
    "matmul": _matmul,
    "softmax": _softmax,
    "mlp_train": _mlp,
    "gpt_train": _gpt,
    "resnet_infer": _resnet,
    "resnet_train": _resnet,
}
