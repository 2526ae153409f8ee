"""The six jobs as ordinary tinygrad programs. Nothing here knows about uopd."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from tinygrad import Context, Device, Tensor, TinyJit, nn

from tests.bench.jobs import LEARNING_RATE, Arrays, Job, residual_blocks


class Matmul:
    def __init__(self, m: int, n: int, k: int) -> None:
        self.weight = Tensor.empty(k, n)

    def __call__(self, x: Tensor) -> Tensor:
        return x @ self.weight


class Softmax:
    def __init__(self, rows: int, columns: int) -> None:
        pass

    def __call__(self, x: Tensor) -> Tensor:
        return x.softmax(-1)


class Mlp:
    def __init__(self, batch: int, inputs: int, hidden: int, classes: int) -> None:
        self.first = nn.Linear(inputs, hidden)
        self.second = nn.Linear(hidden, hidden)
        self.head = nn.Linear(hidden, classes)

    def __call__(self, x: Tensor) -> Tensor:
        return self.head(self.second(self.first(x).relu()).relu())


class TransformerBlock:
    def __init__(self, width: int, heads: int) -> None:
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def __call__(self, x: Tensor) -> Tensor:
        batch, tokens, _ = x.shape
        q, k, v = (
            part.reshape(batch, tokens, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.attention_norm(x)).chunk(3, dim=-1)
        )
        attended = q.scaled_dot_product_attention(k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).reshape(x.shape))
        return x + self.down(self.up(self.mlp_norm(x)).gelu())


class Gpt:
    def __init__(
        self, batch: int, tokens: int, width: int, heads: int, blocks: int, vocabulary: int
    ) -> None:
        self.token, self.position = nn.Embedding(vocabulary, width), nn.Embedding(tokens, width)
        self.blocks = [TransformerBlock(width, heads) for _ in range(blocks)]
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def __call__(self, tokens: Tensor) -> Tensor:
        x = self.token(tokens) + self.position(Tensor.arange(tokens.shape[1]))
        return self.head(self.norm(x.sequential(list(self.blocks))))


class ConvNorm:
    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        self.conv = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
        self.norm = nn.BatchNorm(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(self.conv(x))


class ResidualBlock:
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.first = ConvNorm(inputs, outputs, 3, stride)
        self.second = ConvNorm(outputs, outputs, 3, 1)
        self.shortcut = ConvNorm(inputs, outputs, 1, stride) if stride != 1 else None

    def __call__(self, x: Tensor) -> Tensor:
        skipped = self.shortcut(x) if self.shortcut else x
        return (self.second(self.first(x).relu()) + skipped).relu()


class ResNet:
    def __init__(self, batch: int, image: int, width: int, blocks: int, classes: int) -> None:
        self.stem = ConvNorm(3, width, 7, 2)
        self.blocks = [ResidualBlock(*block) for block in residual_blocks(width, blocks)]
        self.head = nn.Linear(8 * width, classes)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.stem(x).relu().max_pool2d(3, stride=2, padding=1)
        return self.head(x.sequential(list(self.blocks)).mean((2, 3)))


MODELS: dict[str, Callable[..., Callable[[Tensor], Tensor]]] = {
    "matmul": Matmul,
    "softmax": Softmax,
    "mlp_train": Mlp,
    "gpt_train": Gpt,
    "resnet_infer": ResNet,
    "resnet_train": ResNet,
}


class Step:
    """Each call runs one step to completion; `result` reads the last one's output or loss."""

    def __init__(self, job: Job, arrays: Arrays, dtype: str = "float32") -> None:
        def load(name: str) -> Tensor:
            tensor = Tensor(arrays[name])
            return (tensor.cast(dtype) if tensor.is_floating_point() else tensor).realize()

        model = MODELS[job.name](**job.sizes)
        for name, tensor in nn.state.get_state_dict(model).items():
            if name in arrays:
                tensor.replace(load(name))
        self._inputs = [load(name) for name in ("x", "y")[: 1 + job.trains]]
        if not job.trains:
            self.jit = TinyJit(lambda x: model(x).realize())
            return
        optimizer = nn.optim.Adam(nn.state.get_parameters(model), lr=LEARNING_RATE)

        def train(x: Tensor, y: Tensor) -> Tensor:
            with Context(TRAINING=1):
                optimizer.zero_grad()
                loss = model(x).sparse_categorical_crossentropy(y).backward()
                return loss.realize(*optimizer.schedule_step())

        self.jit = TinyJit(train)

    def __call__(self) -> None:
        self._output = self.jit(*self._inputs)
        Device.default.synchronize()

    def result(self) -> np.ndarray:
        return self._output.numpy()
