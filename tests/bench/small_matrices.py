"""Batches of small matrices, unrolled, beside eager PyTorch's calls of LAPACK. One thread.

python -m tests.bench.small_matrices
"""

import functools
import os
import tempfile
import time
import timeit
from collections.abc import Callable
from unittest import mock

import torch
from torch import linalg

from tests.daemon_process import Daemon
from uopd.torch.lowerings import small_matrices

BATCH, SIDES, ROUNDS = 10_000, (3, 4, 6, 8, 12), 20
OPS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "inv": lambda a: linalg.inv(a),
    "det": lambda a: linalg.det(a),
    "solve": lambda a: linalg.solve(a, a[..., 0]),
    "cholesky": lambda a: linalg.cholesky(a),
}


def speed_up(op: Callable[[torch.Tensor], torch.Tensor], side: int) -> float:
    """The ratio of the least CPU times."""
    x = torch.randn(BATCH, side, side)
    a = x @ x.mT / side + torch.eye(side)
    torch._dynamo.reset()
    compiled = torch.compile(op, backend="uopd", fullgraph=True, dynamic=False)
    torch.testing.assert_close(compiled(a), op(a), rtol=1e-4, atol=1e-4)
    eager, ours = (
        min(timeit.repeat(functools.partial(f, a), timer=time.thread_time, repeat=ROUNDS, number=1))
        for f in (op, compiled)
    )
    return eager / ours


@mock.patch.object(small_matrices, "LARGEST", max(SIDES))  # To see beyond the limit.
def main() -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        os.environ |= {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1"}
        print(f"{'side':8}", *[f"{side:5}" for side in SIDES])
        for name, op in OPS.items():
            print(f"{name:8}", *[f"{speed_up(op, side):5.1f}" for side in SIDES], flush=True)


if __name__ == "__main__":
    main()
