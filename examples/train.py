"""An ordinary tinygrad program, which learns to tell three spirals apart.

Run it through the daemon with: python -m uopd examples/train.py
"""

import time

import numpy as np
from tinygrad import Context, Tensor, TinyJit, nn

CLASSES, POINTS, WIDTH, STEPS = 3, 768, 128, 300


def spirals() -> tuple[Tensor, Tensor]:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=POINTS, dtype=np.int32)
    radius = rng.uniform(0.1, 1, POINTS)
    angle = 2 * np.pi * labels / CLASSES + 6 * radius + rng.normal(0, 0.15, POINTS)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1)
    return Tensor(points.astype(np.float32)), Tensor(labels)


def main() -> None:
    Tensor.manual_seed(0)
    points, labels = spirals()
    layers = [
        nn.Linear(2, WIDTH),
        Tensor.gelu,
        nn.Linear(WIDTH, WIDTH),
        nn.LayerNorm(WIDTH),
        Tensor.gelu,
        nn.Linear(WIDTH, CLASSES),
    ]
    optimizer = nn.optim.Adam(nn.state.get_parameters(layers), lr=0.01)

    @TinyJit
    def step(x: Tensor, y: Tensor) -> Tensor:
        with Context(TRAINING=1):
            optimizer.zero_grad()
            loss = x.sequential(layers).sparse_categorical_crossentropy(y).backward()
            return loss.realize(*optimizer.schedule_step())

    losses, seconds = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step(points, labels).item())
        seconds.append(time.perf_counter() - start)
    accuracy = (points.sequential(layers).argmax(axis=1) == labels).mean().item()
    print(f"first step {seconds[0] * 1e3:.0f} ms, later steps {np.median(seconds) * 1e3:.2f} ms")
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f}, accuracy {accuracy:.1%}")


if __name__ == "__main__":
    main()
