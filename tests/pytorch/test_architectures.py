"""Small random configurations of widely used models, with their gradients."""

import pytest
import torch
import transformers

from tests.pytorch.agreement import Twins

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 4}
ARCHITECTURES = {
    "gpt2": {"use_cache": False},
    "bert": {"intermediate_size": 24},
    "llama": {"intermediate_size": 24, "num_key_value_heads": 2, "use_cache": False},
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_agrees_with_eager_on_padded_text(name):
    config = transformers.AutoConfig.for_model(name, **SIZES, **ARCHITECTURES[name])
    model = transformers.AutoModel.from_config(config).eval()
    mask = (torch.arange(9) < torch.tensor([[9], [5]])).long()
    Twins(model).check(torch.randint(50, (2, 9)), attention_mask=mask)
