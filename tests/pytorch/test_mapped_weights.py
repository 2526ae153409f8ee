"""Weights that are mapped from a file, as safetensors' are, may start at any byte."""

import torch


def at_odd_address(x):
    mapped = torch.frombuffer(bytearray(x.nbytes + 1), dtype=x.dtype, offset=1).view(x.shape)
    assert mapped.data_ptr() % 2 == 1
    return mapped.copy_(x)


def test_inputs_at_odd_addresses_are_used_in_place():
    def step(x, weight, rows, total):
        total += weight[rows].sum(0)
        return x @ weight, x[:1] @ weight.T, weight.T[3:, rows]

    x, weight = (torch.randint(-3, 4, (n, 45)).float() for n in (19, 45))
    inputs = [x, weight, torch.randint(45, (21,)), torch.zeros(45)]
    mapped = list(map(at_odd_address, inputs))
    compiled = torch.compile(step, backend="uopd", fullgraph=True)
    torch.testing.assert_close(compiled(*mapped), step(*inputs), rtol=0, atol=0)
    with torch.profiler.profile() as profile:
        compiled(*mapped)
    assert "aten::copy_" not in {event.name for event in profile.events()}
    step(*inputs)
    assert torch.equal(mapped[3], inputs[3])
