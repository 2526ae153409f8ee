"""Whole jobs at the sizes that people train at. On the CPU they are tiny, for a rehearsal.

Each takes `compiled`, which wraps a module for the backend under test, and the device. It returns
a step, and a step returns the tensor that is compared with eager's.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import functional as F

Step = Callable[[], torch.Tensor]
Compiled = Callable[[Any], Any]
BF16 = torch.bfloat16


def _training(model: Any, loss_of: Step, device: str, autocast: bool = True) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> torch.Tensor:
        with torch.autocast(device, BF16, enabled=autocast):
            loss = loss_of()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return step


class LanguageJob(NamedTuple):
    model: Callable[[int, str], Any]  # From a number of layers and a device.
    layers: int
    shape: tuple[int, int]
    autocast: bool

    def step(self, compiled: Compiled, device: str) -> Step:
        model, shape = self.model(self.layers, device), self.shape if device == "cuda" else (2, 16)
        tokens, run = torch.randint(model.config.vocab_size, shape, device=device), compiled(model)
        return _training(
            model, lambda: run(input_ids=tokens, labels=tokens).loss, device, self.autocast
        )


def _image_model(
    model: Any, compiled: Compiled, device: str, batch: int, layout: torch.memory_format
) -> Step:
    batch, side = (batch, 224) if device == "cuda" else (4, 64)
    images = torch.randn(batch, 3, side, side, device=device).contiguous(memory_format=layout)
    labels = torch.randint(1000, (batch,), device=device)
    run = compiled(model.to(device, memory_format=layout))
    return _training(model, lambda: F.cross_entropy(run(images), labels), device)


def _llama(layers: int, device: str) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": 32000, "hidden_size": 2048, "intermediate_size": 5632}
    if device == "cpu":
        layers, sizes = 1, {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 96}
    config = LlamaConfig(
        **sizes,
        num_hidden_layers=layers,
        num_attention_heads=16,
        num_key_value_heads=4,
        max_position_embeddings=4096,
        use_cache=False,
    )
    with torch.device(device):
        return LlamaForCausalLM(config).to(BF16)


def _gpt2(layers: int, device: str) -> Any:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes: Any = {"n_layer": layers}
    if device == "cpu":
        sizes = {"n_layer": 1, "n_embd": 48, "vocab_size": 100}
    config = GPT2Config(**sizes, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0, use_cache=False)
    with torch.device(device):
        return GPT2LMHeadModel(config)


LANGUAGE_JOBS = {
    "gpt2_train": LanguageJob(_gpt2, 12, (8, 1024), autocast=True),
    "llama_train": LanguageJob(_llama, 8, (2, 4096), autocast=False),
}
gpt2_train, llama_train = LANGUAGE_JOBS["gpt2_train"].step, LANGUAGE_JOBS["llama_train"].step


def llama_one_token(compiled: Compiled, device: str) -> Step:
    model = _llama(16, device).eval()
    run, token = compiled(model), torch.randint(model.config.vocab_size, (1, 1), device=device)
    return torch.no_grad()(lambda: run(input_ids=token).logits)


def resnet50_train(compiled: Compiled, device: str) -> Step:
    from torchvision.models.resnet import Bottleneck, ResNet

    model = ResNet(Bottleneck, [3, 4, 6, 3] if device == "cuda" else [1, 1, 1, 1])
    return _image_model(model, compiled, device, 128, torch.channels_last)


def vit_train(compiled: Compiled, device: str) -> Step:
    import timm

    sizes: Any = {} if device == "cuda" else {"depth": 1, "embed_dim": 48, "img_size": 64}
    model = timm.create_model("vit_base_patch16_224", **sizes)
    return _image_model(model, compiled, device, 64, torch.contiguous_format)
