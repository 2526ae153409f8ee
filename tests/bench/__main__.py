"""Measures uopd, after checking its results. Exits with 1 if any result is wrong.

  jobs      The six jobs beside their peers: cold, warm, step and peak memory (the default)
  pytorch   The same as torch.compile's backend, beside eager and Inductor, with distilgpt2 and Llama
  start     PyTorch's first step: warm, from an artifact, on four ranks, of a deep model; a small call;
            Trainer's steps, generate's and FSDP2's
  attention Long causal attention beside eager's fused op: step and added memory
  traffic   GPT-2's and Llama's training steps, compiled for sm_90: bytes moved and peak memory
  kernels   Single kernels, as a share of the FMA peak or of memory bandwidth
  profile   Where the step of a job or a single kernel spends its time
  compile   The daemon's compile times, warm calls, growth and memory
  load      A thousand clients: at once, through Redis, warm hits, idle sessions, fair compiles; out[i] = ...
  slack     The jobs' speed-ups on 2 to 128 threads, estimated from their tasks' costs
  slices    CPU time to compile, for sm_90, an unrolled RNN and long concatenations
  tuning    The single kernels, and then the jobs, before and after a minute of tuning
  gpu       The jobs and the single kernels on an NVIDIA GPU, beside PyTorch

Examples:
  ./dev bench
  ./dev bench jobs gpt_train --peers none
  ./dev bench jobs matmul --set m=777 --peers eager,xla --steps-only
  ./dev bench kernels 'conv_*'
  ./dev bench profile resnet_train --size odd
"""

import argparse
import fnmatch
import json
import sys
from pathlib import Path

from tests.bench import (
    attention,
    compare,
    compile_times,
    gpu,
    gpu_compile,
    in_process,
    load,
    machine,
    slack,
    start,
    traffic,
    tuning,
)
from tests.bench.contestant import FRAMEWORKS
from tests.bench.jobs import NAMES, SIZES, TRANSFORMERS, Job
from tests.bench.kernels import KERNELS

PEERS = [name for name in FRAMEWORKS if name != "uopd"]
CHOICES = {
    "jobs": NAMES,
    "pytorch": [*NAMES, *TRANSFORMERS],
    "start": start.CASES,
    "attention": attention.CASES,
    "traffic": traffic.CASES,
    "kernels": KERNELS,
    "profile": [*NAMES, *KERNELS],
    "compile": NAMES,
    "load": load.CASES,
    "slack": NAMES,
    "slices": gpu_compile.CASES,
    "tuning": [*KERNELS, *NAMES],
    "gpu": [*NAMES, *KERNELS, *gpu.PRODUCTS],
}


def peers(text):
    names = [] if text == "none" else list(dict.fromkeys(text.split(",")))
    if not set(names) <= set(PEERS):
        raise argparse.ArgumentTypeError(f"use none, or some of {','.join(PEERS)}")
    return names


def size(text):
    name, _, value = text.partition("=")
    if not value.isdecimal() or not int(value):
        raise argparse.ArgumentTypeError("use NAME=N, with N above 0")
    return name, int(value)


def parse():
    parser = argparse.ArgumentParser(
        "./dev bench", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("suite", nargs="?", default="jobs", choices=CHOICES)
    add("names", nargs="*", help="jobs or kernels, with wildcards; by default all")
    add("--peers", type=peers, default=PEERS, help=f"none, or some of {','.join(PEERS)}")
    add("--size", choices=SIZES, default="full", help="of the jobs")
    add("--set", type=size, action="append", default=[], metavar="NAME=N", help="change one size")
    add("--target", default="", help="what uopd compiles for; by default this CPU's best")
    add("--seconds", type=float, default=2.0, help="spent on the steps of each contestant")
    add("--steps-only", action="store_true", help="measure neither cold nor warm")
    add(
        "--budget", type=float, default=60, help="seconds of tuning, for kernels and again for jobs"
    )
    add("--top", type=int, default=30, help="kernels in a profile or in traffic; 0 means all")
    add(
        "--layers",
        type=int,
        help="of the models in traffic and start; by default as they are trained",
    )
    add("--rounds", type=int, default=3, help="warm processes of each kind, in start")
    add("--clients", type=int, default=1024, help="that ask at once, in load")
    add("--hit-clients", type=int, default=256, help="that ask for warm hits, in load")
    add("--sessions", type=int, default=1000, help="that are idle, in load")
    add("--graphs", type=Path, help="a folder for the graphs that traffic compiles")
    add("--in-order", action="store_true", help="profile each launch, in the order they run")
    add("--json", type=Path, help="where to write the figures; by default dist/bench/SUITE.json")
    options = parser.parse_intermixed_args()

    names, known = [], list(CHOICES[options.suite])
    for pattern in options.names or (NAMES if options.suite == "profile" else known):
        if not (matches := fnmatch.filter(known, pattern)):
            parser.error(f"nothing is named {pattern}; there are {', '.join(known)}")
        names += matches
    options.names = list(dict.fromkeys(names))
    sizes = {name: SIZES[options.size][name] for name in options.names if name in NAMES}
    if options.suite == "pytorch":
        sizes |= {name: TRANSFORMERS[name] for name in options.names if name in TRANSFORMERS}
    for name, _ in options.set:
        if not any(name in each for each in sizes.values()):
            parser.error(f"no chosen job has a size named {name}; they have {sizes}")
    changes = dict(options.set)
    options.jobs = {
        name: Job(name, {key: changes.get(key, value) for key, value in each.items()})
        for name, each in sizes.items()
    }
    return options


def main():
    options = parse()
    limits = (
        machine.measure(options.target) if options.suite in ("jobs", "pytorch", "kernels") else None
    )
    match options.suite:
        case "jobs":
            report, correct = compare.run(options.jobs.values(), limits, options)
        case "pytorch":
            options.peers = [name for name in options.peers if name in ("eager", "inductor")]
            report, correct = compare.run(options.jobs.values(), limits, options, "backend")
        case "start":
            report, correct = start.run(options.names, options), True
        case "attention":
            report, correct = attention.run(options.names, options)
        case "traffic":
            report, correct = traffic.run(options.names, options), True
        case "kernels":
            report, correct = in_process.kernels(options.names, limits, options)
        case "profile":
            report, correct = in_process.profile(options.names, options.jobs, options)
        case "tuning":
            report, correct = tuning.run(options.names, options)
        case "compile":
            report, correct = compile_times.run(options.jobs.values(), options), True
        case "load":
            report, correct = load.run(options.names, options), True
        case "slack":
            report, correct = slack.run(options.jobs.values(), options), True
        case "slices":
            report, correct = gpu_compile.run(options.names, options), True
        case "gpu":
            limits, report, correct = gpu.run(options.names, options.jobs, options)
    path = options.json or machine.ROOT / "dist/bench" / f"{options.suite}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"machine": limits, options.suite: report}, indent=1) + "\n")
    print(f"Figures are in {path}", file=sys.stderr)
    return 0 if correct else 1


if __name__ == "__main__":
    sys.exit(main())
