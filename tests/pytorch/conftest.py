import threading

import pytest
import torch

from uopd.fallback import FallbackWarning
from uopd.torch.launch import CpuLauncher


@pytest.fixture(autouse=True)
def fresh_compiler(daemon, request):
    """Some tests change the backend's thresholds, so none may get another's traces."""
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.compiler.config.patch(cache_key_tag=request.node.nodeid):
        yield
    for thread in threading.enumerate():
        if thread.name == "uopd-precompile":  # The next test may count what the daemon compiles.
            thread.join()


@pytest.fixture(params=["strict", "lenient"])
def expect_eager(request, monkeypatch):
    """A context in which a graph is left to eager for a cause: with an error, or with a warning."""
    if request.param == "strict":
        return lambda cause: pytest.raises(RuntimeError, match=f"{cause}.*only eager")
    monkeypatch.setenv("UOPD_STRICT", "0")
    return lambda cause: pytest.warns(FallbackWarning, match=cause)


@pytest.fixture
def allow_tf32():
    """Sets it for products and for convolutions, until the test ends."""
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn

    def allow(*choices):
        products.allow_tf32, convolutions.allow_tf32 = choices

    before = products.allow_tf32, convolutions.allow_tf32
    yield allow
    allow(*before)


@pytest.fixture
def held(monkeypatch):
    """The bytes of each saved tensor and of each program's intermediates."""
    sizes, load = [], CpuLauncher.__init__

    def watched_load(self, translation):
        load(self, translation)
        sizes.append(self.program.arena_bytes)

    def watched_save(x):
        sizes.append(x.untyped_storage().nbytes())
        return x

    monkeypatch.setattr(CpuLauncher, "__init__", watched_load)
    return sizes, torch.autograd.graph.saved_tensors_hooks(watched_save, lambda x: x)
