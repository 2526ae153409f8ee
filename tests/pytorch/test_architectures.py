"""A few of the architectures that `./dev conformance` tries."""

import pytest

from tests.pytorch import architectures


@pytest.mark.parametrize("name", ["gpt2", "bert", "llama", "recommender"])
def test_agrees_with_eager(name):
    architectures.check(name, inference=False)
