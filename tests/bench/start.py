"""How soon a PyTorch job takes its first step, and what a small call costs.

Each figure comes from a new process, which runs this module with a framework and a job.
"""

import contextlib
import json
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

from tests.bench.contestant import peer_environment
from tests.bench.jobs import LEARNING_RATE, SIZES, TRANSFORMERS, Job
from tests.bench.table import duration, print_table
from tests.daemon_process import Daemon
from tests.faults.processes import Redis

WARM_JOBS = ("gpt_train", "resnet_train", "distilgpt2_train")
LOOPS = ("trainer", "generate")
CASES = (*WARM_JOBS, "ranks", "deep_llama", "call", *LOOPS, "fsdp2")
DEEP_LLAMA = {"batch": 1, "tokens": 128, "width": 64, "heads": 4, "blocks": 32, "vocabulary": 1024}
RANKS, SHARDS = 4, 2


def run(names, options):
    report, sizes = {}, SIZES[options.size] | TRANSFORMERS
    for name in names:
        print(name, file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if name in WARM_JOBS:
                report[name] = warm(Job(name, sizes[name]), folder, options.rounds)
            elif name == "ranks":
                report[name] = ranks(Job("gpt_train", sizes["gpt_train"]), folder)
            elif name == "deep_llama":
                blocks = options.layers or DEEP_LLAMA["blocks"]
                report[name] = cold(Job("llama_train", DEEP_LLAMA | {"blocks": blocks}), folder)
            elif name in LOOPS:
                report[name] = loop(name, folder)
            elif name == "fsdp2":
                report[name] = fsdp2(folder)
            else:
                report[name] = call(folder)
        print_table([{name: key, "": _shown(key, value)} for key, value in report[name].items()])
    return report


def _shown(key, value):
    if " / " in key:
        return f"{value:.2f}"
    return value if isinstance(value, int) else duration(value)


def launch(task, job, folder, daemon=None):
    """`job` is a Job for a first step, and otherwise the task's arguments."""
    environment = peer_environment(folder)
    if daemon:
        environment |= {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1"}
    order = json.dumps([task, [job.name, job.sizes] if isinstance(job, Job) else job, folder])
    return subprocess.Popen(
        [sys.executable, "-m", __name__, order],
        env=environment,
        cwd=Path(__file__).parents[2],
        stdout=subprocess.PIPE,
    )


def finish(process):
    output, _ = process.communicate()
    if process.returncode:
        raise RuntimeError(f"{process.args[-1]} exited with status {process.returncode}")
    return json.loads(output.splitlines()[-1])


def check_agreement(steps):
    """Of results such as the loss and the gradients' norm."""
    for step in steps:
        for ours, theirs in zip(step["results"], steps[0]["results"], strict=True):
            if not abs(ours - theirs) <= 2e-3 * abs(theirs):
                raise RuntimeError(f"wrong result: {ours}, where the first has {theirs}")


def warm(job, folder, rounds):
    """A first step starts after the call of torch.compile, or the loading of the artifact."""
    with Daemon(folder, verify=False) as daemon:
        first = finish(launch("uopd", job, folder, daemon))
        for task in ("save", "skip"):
            finish(launch(task, job, folder, daemon))
        daemon.restart()
        steps = {task: [] for task in ("plain", "eager", "uopd", "skip", "load")}
        for _ in range(rounds):
            for task, each in steps.items():
                each.append(finish(launch(task, job, folder, daemon)))
    check_agreement([*[x for each in steps.values() for x in each], first])
    if any(x["traces"] for x in steps["uopd"] + steps["load"]):
        raise RuntimeError(f"a warm process traced {job.name} again")
    if any(x["frames"] for x in steps["skip"]):
        raise RuntimeError(f"Dynamo ran again for {job.name}, despite skip_dynamo")
    step, setup = (
        {task: statistics.median(x[kind] for x in each) for task, each in steps.items()}
        for kind in ("step", "setup")
    )
    return {
        "cold": first["step"],
        "warm": step["uopd"],
        'backend="eager"': step["eager"],
        'warm / backend="eager"': step["uopd"] / step["eager"],
        "with skip_dynamo": step["skip"],
        'with skip_dynamo / backend="eager"': step["skip"] / step["eager"],
        "torch.compile's own call, with imports": setup["uopd"],
        "from an artifact": step["load"],
        "plain eager": step["plain"],
        "from an artifact / plain eager": step["load"] / step["plain"],
        "loading the artifact, with imports": setup["load"],
    }


def ranks(job, folder):
    """Counts the work of several cold ranks on two daemons, beside that of one rank alone."""

    secret = Path(folder, "secret")
    secret.write_text(secrets.token_hex(32))

    def work(name, count, daemon_count):
        with contextlib.ExitStack() as stack:
            redis = Redis(folder=Path(folder, name))
            stack.callback(redis.kill)
            redis.start()
            flags = redis.flag, f"--cluster_secret_file={secret}"
            daemons = [
                stack.enter_context(Daemon(f"{folder}/{name}{i}", *flags, verify=False))
                for i in range(daemon_count)
            ]
            running = [launch("uopd", job, folder, daemons[i % daemon_count]) for i in range(count)]
            steps = list(map(finish, running))
            check_agreement(steps)
            stats = [daemon.stats() for daemon in daemons]
        counted = {"traces and translations": "trace_claims", "programs": "programs_compiled"}
        return {f"{name}: AOTAutograd's traces": sum(step["traces"] for step in steps)} | {
            f"{name}: {label}": sum(each[key] for each in stats) for label, key in counted.items()
        }

    return work("one rank", 1, 1) | work(f"{RANKS} ranks", RANKS, 2)


def cold(job, folder):
    with Daemon(folder, verify=False) as daemon:
        tasks = ("eager", "inductor", "uopd")
        steps = {task: finish(launch(task, job, folder, daemon)) for task in tasks}
    with Daemon(f"{folder}/marked", verify=False) as daemon:
        marked = finish(launch("marked", job, folder, daemon))
    check_agreement([*steps.values(), marked])
    figures = {f'backend="{task}"': step["step"] for task, step in steps.items()}
    return figures | {
        "inductor / uopd": steps["inductor"]["step"] / steps["uopd"]["step"],
        "uopd, with the layers marked as alike": marked["step"],
        "inductor / uopd, marked": steps["inductor"]["step"] / marked["step"],
    }


def call(folder):
    with Daemon(folder, verify=False) as daemon:
        figures = finish(launch("call", None, folder, daemon))
    return figures | {"uopd / inductor": figures["uopd"] / figures["inductor"]}


def loop(name, folder):
    """Runs it cold, again, and then on other data."""
    with Daemon(folder, verify=False) as daemon:
        runs, figures = {}, {}
        for label, is_compiled, seed in (
            ("plain eager", False, 0),
            ("cold", True, 0),
            ("warm", True, 0),
            ("warm, other data", True, 1),
        ):
            before = daemon.stats()["programs_compiled"]
            run = runs[label] = finish(launch(name, [is_compiled, seed], folder, daemon))
            first, *later = run["steps"]
            figures[f"{label}: first step"] = first
            figures[f"{label}: median of the rest"] = statistics.median(later)
            figures[f"{label}: slowest of the rest"] = max(later)
            if is_compiled:
                figures[f"{label}: Dynamo's graphs"] = run["frames"]
                figures[f"{label}: AOTAutograd's traces"] = run["traces"]
                figures[f"{label}: programs compiled"] = (
                    daemon.stats()["programs_compiled"] - before
                )
    check_agreement([runs[label] for label in ("plain eager", "cold", "warm")])
    return figures


def fsdp2(folder):
    with Daemon(folder, verify=False) as daemon:
        running = [launch("fsdp2", [rank, SHARDS], folder, daemon) for rank in range(SHARDS)]
        reports = list(map(finish, running))
    for runs in reports:
        check_agreement(list(runs.values()))
    figures = {name: statistics.median(run["steps"][1:]) for name, run in reports[0].items()}
    return figures | {"uopd / eager": figures["uopd"] / figures["eager"]}


def time_calls():
    """Of a function that adds two tensors of 16 elements: the best of many interleaved batches."""
    import torch

    a, b = torch.randn(2, 16).unbind()
    functions = {
        "plain eager": lambda a, b: a + b,
        "inductor": torch.compile(lambda a, b: a + b),
        "uopd": torch.compile(lambda a, b: a + b, backend="uopd"),
    }
    times = {name: [] for name in functions}
    for _ in range(50):
        for name, function in functions.items():
            torch.testing.assert_close(function(a, b), a + b)
            times[name].append(timeit.timeit(lambda f=function: f(a, b), number=500) / 500)
    return {name: min(each) for name, each in times.items()}


def can_be_saved(guards):
    """transformers' models have guards on objects' identities, which `aot_compile` would fail on."""
    from torch._dynamo.guards import CheckFunctionManager

    unsaved = set(CheckFunctionManager.UNSUPPORTED_SERIALIZATION_GUARD_TYPES)
    kinds = ([x.guard_type, *x.derived_guard_types] for x in guards)
    return [not x.is_global and unsaved.isdisjoint(k) for x, k in zip(guards, kinds, strict=True)]


def first_step(task, job, folder):
    """`task` is a backend, "plain" for none, "save" or "load" for an artifact, "skip" or "marked"."""
    import torch
    from torch._dynamo.utils import counters

    from tests.bench.torch_jobs import loss_and_arguments

    function, arguments, trained = loss_and_arguments(job)
    optimizer, path = torch.optim.Adam(trained, lr=LEARNING_RATE, fused=True), f"{folder}/artifact"
    torch._dynamo.config.enable_aot_compile = task in ("save", "load")
    if task == "marked":
        layer, task = type(arguments[0].model.layers[0]), "uopd"
        layer.forward = torch.compiler.nested_compile_region(layer.forward)
    start = time.perf_counter()
    if task == "load":
        with open(path, "rb") as file:
            function = torch.compiler.load_compiled_function(file)
    elif task == "save":
        options = {} if job.name in SIZES["full"] else {"guard_filter_fn": can_be_saved}
        function = torch.compile(function, backend="uopd", fullgraph=True, options=options)
        function = function.aot_compile((arguments, {}))
        function.save_compiled_function(path)
    elif task == "skip":
        options = {"skip_dynamo": True}
        function = torch.compile(function, backend="uopd", fullgraph=True, options=options)
    elif task != "plain":
        function = torch.compile(function, backend=task, fullgraph=True)
    ready = time.perf_counter()
    loss = function(*arguments)
    loss.backward()
    optimizer.step()
    seconds = time.perf_counter() - ready
    norm = torch.nn.utils.get_total_norm([x.grad for x in trained])
    return {
        "setup": ready - start,
        "step": seconds,
        "results": [loss.item(), norm.item()],
        "traces": counters["aot_autograd"]["total"],
        "frames": counters["stats"]["unique_graphs"],
    }


def perform(task, arguments, folder):
    if task == "call":
        return time_calls()
    if task in (*LOOPS, "fsdp2"):
        from tests.bench import start_loops

        return getattr(start_loops, task)(*arguments, folder)
    return first_step(task, Job(*arguments), folder)


if __name__ == "__main__":
    print(json.dumps(perform(*json.loads(sys.argv[1]))))
