"""Loops that the start suite times a step at a time: Trainer's, `generate` and FSDP2's.

Each returns its steps' seconds, and results to compare with eager's.
"""

import itertools
import time

import torch
from torch import distributed, nn
from torch._dynamo.utils import counters

import uopd.torch
from tests.bench.torch_jobs import distilgpt2

BATCH, SAMPLES = 4, 38  # Ten steps, of which the last is short.
SHORTEST, LONGEST = 8, 48
PROMPTS, NEW_TOKENS = 3, 16
SHARDED = {"batch": 4, "tokens": 128, "width": 256, "heads": 4, "blocks": 4}
SHARDED_STEPS = 20


def report(seconds, results):
    traces, frames = counters["aot_autograd"]["total"], counters["stats"]["unique_graphs"]
    return {"steps": seconds, "results": results, "traces": traces, "frames": frames}


def sentences(count, seed):
    generator = torch.Generator().manual_seed(seed)
    lengths = torch.randperm(LONGEST - SHORTEST, generator=generator)[:count] + SHORTEST
    return [torch.randint(1, 50_000, (n,), generator=generator) for n in lengths.tolist()]


def padded(rows):
    tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
    labels = tokens.masked_fill(tokens == 0, -100)
    return {"input_ids": tokens, "attention_mask": (tokens != 0).long(), "labels": labels}


def trainer(is_compiled, seed, folder):
    """Fine-tunes distilgpt2 with LoRA, on batches that are each padded to their longest row."""
    import peft
    import transformers

    class Clock(transformers.TrainerCallback):
        def on_step_begin(self, *args, **named):
            self.start = time.perf_counter()

        def on_step_end(self, *args, **named):
            seconds.append(time.perf_counter() - self.start)

    torch.manual_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    model, seconds = peft.get_peft_model(distilgpt2(), lora), []
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0  # So that results compare.
    if is_compiled:
        uopd.torch.compile_model(model)
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH,
        num_train_epochs=1,
        learning_rate=1e-3,
        logging_steps=1,
        use_cpu=True,
        report_to=[],
        save_strategy="no",
        disable_tqdm=True,
    )
    loop = transformers.Trainer(
        model, arguments, padded, sentences(SAMPLES, seed), callbacks=[Clock()]
    )
    loop.train()
    return report(seconds, [each["loss"] for each in loop.state.log_history if "loss" in each])


def generate(is_compiled, seed, folder):
    """Greedy, with transformers' default cache. A step is a whole prompt, each of a new length."""
    model, seconds, scores = distilgpt2(), [], []
    if is_compiled:
        uopd.torch.compile_model(model)
    for prompt in sentences(PROMPTS, seed):
        start = time.perf_counter()
        made = model.generate(
            prompt[None],
            attention_mask=torch.ones_like(prompt[None]),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            pad_token_id=model.config.eos_token_id,
            return_dict_in_generate=True,
            output_logits=True,
        )
        seconds.append(time.perf_counter() - start)
        scores += [x.softmax(-1).max().item() for x in made.logits]
    return report(seconds, scores)


def fsdp2(rank, ranks, folder):
    """One rank on Gloo, with one thread. An eager model and a compiled one take turns."""
    from torch.distributed.fsdp import fully_shard

    def sharded(is_compiled):
        torch.manual_seed(0)
        shape = width, SHARDED["heads"], 4 * width
        blocks = [
            nn.TransformerEncoderLayer(*shape, dropout=0.0, batch_first=True, norm_first=True)
            for _ in range(SHARDED["blocks"])
        ]
        for block in blocks:
            if is_compiled:
                block.compile(backend="uopd")
            fully_shard(block, mesh=mesh)
        model = fully_shard(nn.Sequential(*blocks), mesh=mesh)
        return model, torch.optim.SGD(model.parameters(), 0.01)

    torch.set_num_threads(1)
    distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=ranks)
    mesh, width = distributed.init_device_mesh("cpu", (ranks,)), SHARDED["width"]
    jobs = {"eager": sharded(False), "uopd": sharded(True)}
    torch.manual_seed(rank)
    x = torch.randn(SHARDED["batch"], SHARDED["tokens"], width)
    runs = {name: {"steps": [], "results": []} for name in jobs}
    for _, (name, (model, optimizer)) in itertools.product(range(SHARDED_STEPS), jobs.items()):
        start = time.perf_counter()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        runs[name]["steps"].append(time.perf_counter() - start)
        runs[name]["results"].append(loss.item())
    distributed.destroy_process_group()
    return runs
