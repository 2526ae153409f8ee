import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler(daemon):
    torch._dynamo.reset()
    torch.manual_seed(0)
