"""A user's own Triton kernel, between programs."""

import pytest
import torch

from tests.pytorch.agreement import DEVICES

triton, tl = pytest.importorskip("triton"), pytest.importorskip("triton.language")


@triton.jit
def square_kernel(source, destination, length, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(source + places, mask=places < length)
    tl.store(destination + places, x * x, mask=places < length)


@pytest.mark.parametrize("device", DEVICES)
def test_a_triton_kernel(device, monkeypatch):
    def step(x, kept):
        y = x + 1
        squares, grid = torch.empty_like(y), (triton.cdiv(len(y), 16),)
        square_kernel[grid](y, squares, len(y), BLOCK=16)
        before = kept + 1
        square_kernel[grid](squares, kept, len(y), BLOCK=16)
        return squares * 2, before

    if device == "cpu":  # Triton's own interpreter runs the kernel.
        from triton.runtime.interpreter import InterpretedFunction

        monkeypatch.setattr(torch.utils._triton, "has_triton", lambda **_: True)
        monkeypatch.setattr(square_kernel, "run", InterpretedFunction(square_kernel.fn).run)
    x, kept = torch.randn(40, device=device), torch.ones(40, device=device)
    results = torch.compile(step, backend="uopd", fullgraph=True)(x, kept)
    expected = (x + 1) ** 2 * 2, torch.full_like(x, 2), (x + 1) ** 4
    torch.testing.assert_close((*results, kept), expected)
