"""Pretrained models from huggingface.co under the backend, against eager PyTorch."""

import traceback

import timm
import torch
import transformers

from tests.pytorch.agreement import Twins

TEXTS = [
    "A daemon compiles each graph once, and every job in the cluster shares the result.",
    "Short inputs are padded.",
]


class Picked(torch.nn.Module):
    """One field of a model's output."""

    def __init__(self, model, field):
        super().__init__()
        self.model, self.field = model, field

    def forward(self, **inputs):
        return self.model(**inputs)[self.field]


def tokenize(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))


def distilgpt2(name):
    model, inputs = transformers.AutoModelForCausalLM.from_pretrained(name).eval(), tokenize(name)
    Twins(Picked(model, "logits")).check(**inputs, use_cache=False, tolerance=1e-3)

    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    twins, losses = Twins(Picked(model, "loss"), fullgraph=False), []
    for function in (twins.compiled, twins.eager):
        optimizer = torch.optim.AdamW(function.parameters(), 2e-5, fused=True)
        for _ in range(10):
            loss = function(**inputs, labels=labels, use_cache=False)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
    torch.testing.assert_close(losses[:10], losses[10:], rtol=1e-3, atol=0)
    assert losses[9] < losses[0]


def sentence_encoder(name):
    model = transformers.AutoModel.from_pretrained(name).eval()
    Twins(Picked(model, "last_hidden_state")).check(**tokenize(name), tolerance=1e-3)


def image_classifier(name):
    model = timm.create_model(f"hf_hub:{name}", pretrained=True)
    # Gradients jump where rounding flips a ReLU, so they are compared in float64.
    with torch.no_grad():
        Twins(model.eval()).check(torch.randn(1, 3, 224, 224))
    Twins(model.train().double()).check(torch.randn(4, 3, 64, 64).double(), tolerance=1e-8)


MODELS = {
    "distilbert/distilgpt2": distilgpt2,
    "sentence-transformers/all-MiniLM-L6-v2": sentence_encoder,
    "timm/resnet18.a1_in1k": image_classifier,
}


def run(names):
    """Prints each model's outcome. True if all agree."""
    outcomes = []
    for name in [name for name in MODELS if not names or name in names]:
        torch._dynamo.reset()
        torch.manual_seed(0)
        try:
            MODELS[name](name)
            outcomes.append(True)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            outcomes.append(False)
        print(f"{name}: {'agrees with eager' if outcomes[-1] else 'FAILED'}", flush=True)
    return bool(outcomes) and all(outcomes)
