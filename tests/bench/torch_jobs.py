"""The six jobs in PyTorch, and language models from transformers, eager or under torch.compile."""

import torch
from torch.nn import functional as F

from tests.bench.jobs import LEARNING_RATE, residual_blocks


def linear(w, name, x):
    return F.linear(x, w[f"{name}.weight"], w[f"{name}.bias"])


def layer_norm(w, name, x):
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"])


def conv_norm(job, w, name, x, stride=1):
    kernel = w[f"{name}.conv.weight"]
    x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
    state = (w[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
    return F.batch_norm(x, *state, training=job.trains)


def mlp(job, w, x):
    return linear(w, "head", linear(w, "second", linear(w, "first", x).relu()).relu())


def gpt(job, w, tokens):
    x = F.embedding(tokens, w["token.weight"]) + w["position.weight"]
    for i in range(job.sizes["blocks"]):
        block = f"blocks.{i}"
        qkv = linear(w, f"{block}.qkv", layer_norm(w, f"{block}.attention_norm", x))
        heads = (
            p.unflatten(-1, (job.sizes["heads"], -1)).transpose(1, 2) for p in qkv.chunk(3, -1)
        )
        attended = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + linear(w, f"{block}.out", attended.transpose(1, 2).flatten(2))
        hidden = linear(w, f"{block}.up", layer_norm(w, f"{block}.mlp_norm", x))
        x = x + linear(w, f"{block}.down", F.gelu(hidden, approximate="tanh"))
    return linear(w, "head", layer_norm(w, "norm", x))


def resnet(job, w, x):
    x = F.max_pool2d(conv_norm(job, w, "stem", x, 2).relu(), 3, stride=2, padding=1)
    for i, (_, _, stride) in enumerate(residual_blocks(job.sizes["width"], job.sizes["blocks"])):
        skipped = x if stride == 1 else conv_norm(job, w, f"blocks.{i}.shortcut", x, stride)
        x = conv_norm(job, w, f"blocks.{i}.first", x, stride).relu()
        x = (conv_norm(job, w, f"blocks.{i}.second", x) + skipped).relu()
    return linear(w, "head", x.mean((2, 3)))


MODELS = {
    "matmul": lambda job, w, x: x @ w["weight"],
    "softmax": lambda job, w, x: x.softmax(-1),
    "mlp_train": mlp,
    "gpt_train": gpt,
    "resnet_infer": resnet,
    "resnet_train": resnet,
}


def distilgpt2():
    """Without dropout, so that results compare."""
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()


def llama(sizes):
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=sizes["vocabulary"],
        hidden_size=sizes["width"],
        intermediate_size=sizes["width"] * 11 // 4,
        num_hidden_layers=sizes["blocks"],
        num_attention_heads=sizes["heads"],
        max_position_embeddings=sizes["tokens"],
    )
    return LlamaForCausalLM(config)


def generator(job, prompt, backend):
    """Greedy `generate` with a static cache. It compiles the step for a token, not the prompt's."""
    from transformers import CompileConfig

    module, count = distilgpt2(), job.sizes["new_tokens"]
    module.generation_config.eos_token_id = None  # So that every run makes `count` tokens.
    options = {"max_new_tokens": count, "do_sample": False}
    options |= {"cache_implementation": "static", "pad_token_id": module.config.eos_token_id}
    if backend:
        config = options["compile_config"] = CompileConfig(True, backend=backend, mode=None)
        config._compile_all_devices = True  # transformers otherwise compiles only for accelerators.
    return lambda: module.generate(prompt, attention_mask=torch.ones_like(prompt), **options)


def loss_of_job(job, weights, x, y):
    return F.cross_entropy(MODELS[job.name](job, weights, x).flatten(0, -2), y)


def loss_of_module(module, x, y):
    return F.cross_entropy(module(x, use_cache=False).logits.flatten(0, -2), y)


def loss_and_arguments(job):
    """And the weights to train. `aot_compile` would save a closure's tensors, so there is none."""
    weights = {name: torch.tensor(array) for name, array in job.arrays().items()}
    x, y = weights.pop("x"), weights.pop("y").long().flatten()
    if job.name in MODELS:
        trained = [w.requires_grad_() for name, w in weights.items() if "running" not in name]
        return loss_of_job, (job, weights, x, y), trained
    module = llama(job.sizes) if job.name.startswith("llama") else distilgpt2()
    return loss_of_module, (module, x, y), list(module.parameters())


class Step:
    def __init__(self, job, arrays, backend=None, device="cpu"):
        weights = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        x, y, model = weights.pop("x"), weights.pop("y", None), MODELS.get(job.name)
        self._optimizer = None
        if job.name == "distilgpt2_generate":
            self._forward = generator(job, x.long(), backend)
            return
        if model is None:
            module = llama(job.sizes) if job.name.startswith("llama") else distilgpt2()
            weights = dict(module.named_parameters())

            def model(job, w, x):
                return module(x, use_cache=False).logits

        if job.trains:
            y = y.long().flatten()
            trained = [w.requires_grad_() for name, w in weights.items() if "running" not in name]
            self._optimizer = torch.optim.Adam(trained, lr=LEARNING_RATE, fused=True)

        def forward():
            output = model(job, weights, x)
            return F.cross_entropy(output.flatten(0, -2), y) if job.trains else output

        if job.autocasts:
            forward = torch.autocast(device, torch.bfloat16)(forward)
        self._forward = forward
        if backend:
            self._forward = torch.compile(forward, backend=backend, fullgraph=True)

    def __call__(self):
        self._output = None  # Lets the allocator reuse its memory.
        self._output = self._forward()
        if self._optimizer:
            self._output.backward()
            self._optimizer.step()
            self._optimizer.zero_grad()
        if self._output.is_cuda:
            torch.cuda.synchronize()

    def result(self):
        return self._output.detach().cpu().numpy().copy()
