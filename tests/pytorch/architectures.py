"""Small random configurations of many architectures, against eager PyTorch with their gradients."""

import contextlib
import functools
import time
import traceback

import torch
import transformers
from torch import nn
from torch.nn import functional as F

from tests.pytorch import fenced
from tests.pytorch.agreement import Twins

_WIDTHS = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 4}
_ENCODER = {**_WIDTHS, "num_hidden_layers": 1}
_TEXT = {**_ENCODER, "vocab_size": 50, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = {**_TEXT, "use_cache": False}
_GROUPED = {**_DECODER, "num_key_value_heads": 2, "head_dim": 4}
_EXPERTS = {**_GROUPED, "num_experts_per_tok": 2}
_TWO_STACKS = {
    "vocab_size": 50,
    "d_model": 16,
    "use_cache": False,
    "decoder_start_token_id": 1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    **{
        f"{stack}_{name}": size
        for stack in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 24))
    },
}
_IMAGE = {**_ENCODER, "image_size": 16, "patch_size": 4}


def text():
    mask = (torch.arange(9) < torch.tensor([[9], [5]])).long()
    return {"input_ids": torch.randint(3, 50, (2, 9)), "attention_mask": mask}


def reply():
    return {"decoder_input_ids": torch.randint(3, 50, (2, 6))}


def pixels(side=16):
    return {"pixel_values": torch.randn(2, 3, side, side)}


def translation():
    return text() | reply()


TRANSFORMERS = {
    "gpt2": (_DECODER, text),
    "bert": (_TEXT, text),
    "llama": (_GROUPED, text),
    "mistral": (_GROUPED | {"sliding_window": 4}, text),
    "gemma2": (_GROUPED, text),
    "qwen3": (_GROUPED, text),
    "phi": (_DECODER, text),
    "gpt_neox": (_DECODER | {"hidden_size": 32}, text),
    "opt": (_DECODER | {"ffn_dim": 24}, text),
    "bloom": (_DECODER, text),
    "falcon": (_DECODER, text),
    "mixtral": (_EXPERTS | {"num_local_experts": 4}, text),
    "qwen3_moe": (_EXPERTS | {"num_experts": 4, "moe_intermediate_size": 8}, text),
    "llama4_text": (_EXPERTS | {"num_local_experts": 4, "intermediate_size_mlp": 24}, text),
    "qwen3_next": (
        _EXPERTS
        | {"num_experts": 4, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
        | {"linear_key_head_dim": 4, "linear_value_head_dim": 4, "head_dim": 8}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4},
        text,
    ),
    "mamba": (_DECODER | {"state_size": 4}, text),
    "roberta": (_TEXT, text),
    "deberta-v2": (_TEXT | {"relative_attention": True, "pos_att_type": ["c2p", "p2c"]}, text),
    "modernbert": (_TEXT | {"num_hidden_layers": 2, "local_attention": 4}, text),
    "mpnet": (_TEXT, text),
    "t5": (_DECODER | {"d_kv": 4, "d_ff": 24, "num_decoder_layers": 1}, translation),
    "bart": (_TWO_STACKS, translation),
    "whisper": (
        _TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 10},
        lambda: {"input_features": torch.randn(2, 8, 20)} | reply(),
    ),
    "wav2vec2": (
        _ENCODER
        | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3)}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(2, 200)},
    ),
    "vit": (_IMAGE, pixels),
    "dinov2": (_IMAGE, functools.partial(pixels, 24)),
    "beit": (_IMAGE | {"use_relative_position_bias": True}, pixels),
    "clip": ({"text_config": _TEXT, "vision_config": _IMAGE}, lambda: text() | pixels()),
    "swin": (
        {"image_size": 32, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4},
        functools.partial(pixels, 32),
    ),
    "segformer": (
        {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [2] * 4},
        functools.partial(pixels, 64),
    ),
}

TIMM = [
    *("test_convnext", "test_efficientnet", "test_nfnet", "test_resnet", "test_byobnet"),
    *("test_vit3", "test_mambaout", "mobilenetv3_small_050"),
]


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.first = nn.Linear(4, 8), nn.Conv2d(3, 8, 3, 1, 1, padding_mode="reflect")
        self.down = nn.Sequential(nn.GroupNorm(2, 8), nn.SiLU(), nn.Conv2d(8, 16, 3, 2, 1))
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.up = nn.Sequential(nn.ConvTranspose2d(16, 8, 4, 2, 1), nn.InstanceNorm2d(8))
        self.last = nn.Conv2d(16, 3, 3, 1, 1, padding_mode="replicate")

    def forward(self, x, time):
        angles = time[:, None] * torch.arange(1, 3, device=x.device)
        x = self.first(x) + self.time(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None]
        low = F.avg_pool2d(self.down(x), 2)
        tokens = low.flatten(2).mT
        low = low + self.attention(tokens, tokens, tokens)[0].mT.unflatten(2, low.shape[2:])
        low = F.interpolate(low, scale_factor=2, mode="bilinear")
        return self.last(torch.cat([x, self.up(low)], 1))


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(30, 8, mode=x) for x in ("sum", "mean", "max"))
        self.dense, self.top = nn.Linear(5, 8), nn.Linear(6, 1)

    def forward(self, x, items, offsets):
        features = torch.stack([self.dense(x), *[bag(items, offsets) for bag in self.bags]], 1)
        rows, columns = torch.tril_indices(4, 4, -1, device=x.device)
        return self.top((features @ features.mT)[:, rows, columns]).sigmoid()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, 2, bidirectional=True)
        self.gru, self.rnn = nn.GRU(12, 6), nn.RNN(6, 6)
        self.lstm_cell, self.gru_cell = nn.LSTMCell(6, 6), nn.GRUCell(6, 6)

    def forward(self, x):
        x = self.rnn(self.gru(self.lstm(x)[0])[0])[0]
        return self.gru_cell(*self.lstm_cell(x[0], (x[1], x[2])))


class Warping(nn.Module):
    """A spatial transformer over volumes."""

    def __init__(self):
        super().__init__()
        self.find = nn.Sequential(nn.Conv3d(2, 12, 3, 2), nn.PReLU(), nn.AdaptiveMaxPool3d(1))

    def forward(self, x):
        grid = F.affine_grid(self.find(x).view(-1, 3, 4), x.shape, align_corners=False)
        warped = F.grid_sample(x, grid, align_corners=False)
        return F.interpolate(warped, scale_factor=1.5, mode="trilinear")


OWN = {
    "unet": lambda: (UNet(), {"x": torch.randn(2, 3, 16, 16), "time": torch.rand(2)}),
    "recommender": lambda: (
        Recommender(),
        {"x": torch.randn(4, 5), "items": torch.randint(30, (11,))}
        | {"offsets": torch.tensor([0, 3, 3, 7])},
    ),
    "recurrent": lambda: (Recurrent(), {"x": torch.randn(3, 2, 4)}),
    "warping": lambda: (Warping(), {"x": torch.randn(2, 2, 6, 6, 6)}),
    "nn_transformer": lambda: (
        nn.Transformer(16, 2, 1, 1, 24, batch_first=True),
        {"src": torch.randn(2, 7, 16), "tgt": torch.randn(2, 5, 16)},
    ),
}

NAMES = [*TRANSFORMERS, *OWN, *TIMM]


def build(name):
    """A model and its named inputs."""
    if name in OWN:
        return OWN[name]()
    if name in TRANSFORMERS:
        sizes, inputs = TRANSFORMERS[name]
        config = transformers.AutoConfig.for_model(name, **sizes)
        return transformers.AutoModel.from_config(config), inputs()
    import timm  # Only `./dev conformance` installs it.

    # Gradients jump where rounding flips a ReLU, so these are compared in float64.
    model = timm.create_model(name, num_classes=5).double()
    side = 160 if "vit3" in name else 64
    return model, {"x": torch.randn(2, 3, side, side).double()}


def check(name, device="cpu", inference=True, **options):
    """With gradients, and then without, for which PyTorch picks other ops."""
    model, inputs = build(name)
    inputs = {key: x.to(device) for key, x in inputs.items()}
    if device == "cpu" and options.get("dynamic"):
        inputs = {key: fenced.copy_of(x) for key, x in inputs.items()}
    twins = Twins(model.eval().to(device), **options)
    with torch._dynamo.config.patch(allow_rnn=True):
        twins.check(**inputs)
        if inference:
            with torch.no_grad():
                twins.check(**inputs)


def run(options):
    """Prints each architecture's outcome. True if all agree."""
    part, parts = map(int, options.part.split("/"))
    names = [name for name in NAMES[part - 1 :: parts] if name in (options.names or NAMES)]
    agreed = 0
    for name in names:
        torch._dynamo.reset()
        torch.manual_seed(0)
        start, outcome = time.monotonic(), "agrees with eager"
        try:
            with fenced.outputs() if options.dynamic else contextlib.nullcontext():
                check(name, options.device, dynamic=options.dynamic, fullgraph=False)
            agreed += 1
        except Exception:  # noqa: BLE001
            outcome = f"FAILED\n{traceback.format_exc(-3)[-1500:]}"
        print(f"{name} ({time.monotonic() - start:.0f} s): {outcome}", flush=True)
    print(f"Architectures: {agreed} of {len(names)} agree")
    return agreed == len(names)
