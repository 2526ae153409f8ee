"""Fine-tunes a pretrained language model on a text, with uopd as torch.compile's backend.

    python examples/finetune.py                       # The Python language reference, on the CPU
    python examples/finetune.py --text book.txt --device cuda --steps 500 --output tuned

It needs PyTorch and transformers, and downloads the model from Hugging Face on its first run.
With the same options, --backend eager gives the same losses up to rounding.
"""

from __future__ import annotations

import argparse
import itertools
import math
import random
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional as F
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

PIECE_CHARACTERS = 4096
MOST_HELD_OUT_BATCHES = 4


class InputError(Exception):
    """Something that the user gave cannot be used."""


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--text", type=Path, help="a plain text file; by default the Python language reference")
    add("--encoding", default="utf-8-sig", help="of that file; by default UTF-8")
    add("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    add("--output", type=Path, help="a new or empty folder to save the tuned model in")
    add("--device", choices=("cpu", "cuda"), default="cpu")
    add("--backend", choices=("uopd", "eager", "inductor"), default="uopd")
    add("--steps", type=int, default=40, help="default: %(default)s")
    add("--batch-size", type=int, default=4, help="sequences in a step; default: %(default)s")
    add("--length", type=int, default=128, help="tokens in a sequence; default: %(default)s")
    add("--learning-rate", type=float, default=5e-5, help="AdamW's; default: %(default)s")
    add("--dropout", action="store_true", help="use the model's; backends draw different masks")
    add("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    for name, bound in {"steps": 0, "batch_size": 0, "length": 1, "learning_rate": 0}.items():
        if not bound < getattr(options, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be a number above {bound}")
    return options


def read_text(path: Path | None, encoding: str) -> str:
    """With LF line ends, and without white space around it."""
    if path is None:
        from pydoc_data.topics import topics  # What Python's help() shows.

        return "\n".join(dict.fromkeys(topics.values())).strip()
    advice = "If it is text, name its encoding, as in --encoding utf-16 or --encoding cp1252"
    try:
        text = path.read_text(encoding).removeprefix("\ufeff").strip()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except LookupError:
        raise InputError(f"{encoding!r} is not a text encoding") from None
    except UnicodeError as error:
        raise InputError(f"cannot decode {path}: {error}. {advice}") from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL characters. {advice}")
    if not text:
        raise InputError(f"{path} is empty")
    return text


def split(
    text: str, tokenizer: Any, options: argparse.Namespace
) -> tuple[torch.Tensor, torch.Tensor]:
    """Sequences of tokens to train on, and others to hold out: about a tenth, in whole batches."""
    batch, length = options.batch_size, options.length
    # Pieces from all over the text, and only as many as the run can use.
    starts = list(range(0, len(text), PIECE_CHARACTERS))
    random.Random(options.seed).shuffle(starts)
    tokens: list[int] = []
    for start in starts:
        piece = text[start : start + PIECE_CHARACTERS]
        tokens += tokenizer.encode(piece, add_special_tokens=False, verbose=False)
        if len(tokens) >= (options.steps + MOST_HELD_OUT_BATCHES) * batch * length:
            break
    if (count := len(tokens) // length) < 2 * batch:
        raise InputError(
            f"the text is too short: it has {len(tokens)} tokens, and a batch to train on and one "
            f"to hold out take {2 * batch * length}. Give more, or lower --batch-size or --length"
        )
    sequences = torch.tensor(tokens[: count * length]).view(count, length)
    held_out = batch * min(max(count // batch // 10, 1), MOST_HELD_OUT_BATCHES)
    return sequences[held_out:], sequences[:held_out]


def batches(sequences: torch.Tensor, options: argparse.Namespace) -> Iterator[torch.Tensor]:
    """Epoch after epoch, each in a new order. An epoch's last batch may be smaller."""
    generator = torch.Generator().manual_seed(options.seed)
    while True:
        order = torch.randperm(len(sequences), generator=generator)
        yield from (sequences[rows] for rows in order.split(options.batch_size))


class Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        text = read_text(options.text, options.encoding)
        if options.device == "cuda" and not torch.cuda.is_available():
            raise InputError("PyTorch finds no CUDA device")
        try:
            self.tokenizer = AutoTokenizer.from_pretrained(options.model)
            parts = split(text, self.tokenizer, options)
            self.model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load {options.model}: {error}") from None
        if options.length > (
            most := getattr(self.model.config, "max_position_embeddings", math.inf)
        ):
            raise InputError(f"--length is {options.length}, and the model takes at most {most}")
        self.training, self.held_out = (part.to(options.device) for part in parts)
        self.model.to(options.device)
        self.loss = self.next_token_loss
        if options.backend != "eager":
            # This is all that uopd needs. A daemon starts on demand, unless UOPD_ADDRESS names one.
            self.loss = torch.compile(self.next_token_loss, backend=options.backend)

    def next_token_loss(self, tokens: torch.Tensor) -> torch.Tensor:
        logits = self.model(input_ids=tokens, use_cache=False).logits
        return F.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())

    @torch.no_grad()
    def held_out_loss(self) -> float:
        self.model.eval()
        losses = [self.loss(tokens) for tokens in self.held_out.split(self.options.batch_size)]
        return torch.stack(losses).mean().item()

    def steps(self) -> Iterator[float]:
        """Trains, and yields each step's loss."""
        options = self.options
        torch.manual_seed(options.seed)
        optimizer = torch.optim.AdamW(self.model.parameters(), options.learning_rate, fused=True)
        self.model.train(options.dropout)
        for tokens in itertools.islice(batches(self.training, options), options.steps):
            loss = self.loss(tokens)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            yield loss.item()


def claim(folder: Path) -> None:
    """Fails before training and not after it, and overwrites nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty")
    except OSError as error:
        raise InputError(f"cannot use {folder}: {error.strerror}") from None


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse(arguments)
    try:
        if options.output:
            claim(options.output)
        run = Run(options)
    except InputError as error:
        sys.exit(f"finetune.py: {error}")
    print(f"held-out loss before: {run.held_out_loss():.5f}", flush=True)
    with tqdm(run.steps(), desc=options.backend, total=options.steps, unit="step") as progress:
        for number, loss in enumerate(progress, 1):
            progress.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            if not sys.stdout.isatty():  # A log gets every step, and a terminal only the bar.
                progress.write(f"step {number}: {loss:.5f}")
                sys.stdout.flush()
    print(f"held-out loss after: {run.held_out_loss():.5f}")
    if options.output:
        run.model.save_pretrained(options.output)
        run.tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
