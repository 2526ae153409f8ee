import pytest
import torch


@pytest.fixture(autouse=True)
def fresh_compiler(daemon):
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def allow_tf32():
    """Sets it for products and for convolutions, until the test ends."""
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn

    def allow(*choices):
        products.allow_tf32, convolutions.allow_tf32 = choices

    before = products.allow_tf32, convolutions.allow_tf32
    yield allow
    allow(*before)
