"""From a profile to kernels, and from a kernel or a miss to the module and the line of Python."""

import json
import re
import runpy
import subprocess

import pytest
import torch
from torch import nn

import uopd.client
from tests.daemon_process import Daemon
from uopd.link import Link
from uopd.torch import origins
from uopd.user_daemon import find_program
from uopd.v1.daemon_pb2 import CompileResponse

MODEL = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(24, hidden), nn.Linear(hidden, 24)

    def forward(self, x):
        hidden = self.fc1(x)
        return x + self.fc2(torch.tanh(hidden))

class Model(nn.Module):
    def __init__(self, widths, scale=0.5, recomputes=False):
        super().__init__()
        self.blocks, self.scale = nn.ModuleList(map(Block, widths)), scale
        self.recomputes = recomputes

    def forward(self, x):
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.recomputes else block(x)
        return torch.log_softmax(x * self.scale, 1)
"""


def uop(*words):
    command = [find_program("uop"), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


class Job:
    def __init__(self, file, source=MODEL):
        file.write_text(source)
        self.file, self.lines = file, source.splitlines()
        self.model = runpy.run_path(str(file))["Model"]

    def line(self, text):
        (number,) = [i for i, line in enumerate(self.lines, 1) if text in line]
        return f"{self.file}:{number}"

    def infer(self, *args):
        torch._dynamo.reset()
        with torch.no_grad():
            torch.compile(self.model(*args), backend="uopd")(torch.randn(20, 24))

    def train(self, *args):
        torch._dynamo.reset()
        torch.compile(self.model(*args), backend="uopd")(torch.randn(20, 24)).sum().backward()


@pytest.fixture
def requests(monkeypatch):
    """The bytes of each compile request, with the key of its program."""
    sent, call = {}, Link.call

    def watched(link, method, request, timeout=None):
        response = call(link, method, request, timeout)
        if method == "Compile":
            sent[request] = CompileResponse.FromString(response).key.hex()
        return response

    monkeypatch.setattr(Link, "call", watched)
    return sent


def kernels_of(key, folder):
    """Each kernel's origins, as (module, op, line), by its name."""
    uop("viz", key, "-o", folder / "page.html", "--no_run")
    found = re.search(r'id="story">(.*?)</script>', (folder / "page.html").read_text(), re.DOTALL)
    return {x["name"]: list(map(tuple, x["origins"])) for x in json.loads(found[1])["kernels"]}


def test_each_kernel_is_an_event_within_its_programs(tmp_path):
    compiled = torch.compile(lambda x: torch.softmax(torch.erf(x @ x.t()), 1), backend="uopd")
    compiled(x := torch.randn(48, 40))
    with torch.profiler.profile() as profile:
        compiled(x)
        compiled(x)
    programs = [event for event in profile.events() if event.name.startswith("uopd: ")]
    assert len(programs) == 2
    for program in programs:
        kernels = [event for event in program.cpu_children if event.name.startswith("uopd_")]
        names = [event.name for event in kernels]
        assert names[-2].startswith("uopd_contract_m48_n48_k40")
        assert re.fullmatch(r"uopd_rows_48x48_\w*max\w*_exp_sum\w*", names[-1])
        assert sum("_erf" in name for name in names) == 1
        times = [time for each in kernels for time in (each.time_range.start, each.time_range.end)]
        assert times == sorted(times)
    counts = {row.key: row.count for row in profile.key_averages()}
    assert [counts[name] for name in names] == [2] * len(names)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [x["name"] for x in events if x["name"].startswith("uopd_")] == 2 * names


def test_a_job_at_another_path_hits_everything_and_sees_its_own_origins(daemon, requests, tmp_path):
    first = Job(tmp_path / "first.py")
    first.train([32, 40])
    sent, before = dict(requests), daemon.stats()
    requests.clear()
    renamed = "\n\n\n" + MODEL.replace("blocks", "layers").replace("fc1", "up")
    second = Job(tmp_path / "second.py", renamed)
    second.train([32, 40])
    after = daemon.stats()
    assert requests == sent
    assert after["trace_hits"] > before["trace_hits"]
    for name in ("trace_claims", "programs_compiled"):
        assert after[name] == before[name]

    forward, backward = (kernels_of(key, tmp_path) for key in requests.values())
    (product,) = [x for name, x in forward.items() if name.startswith("contract_m20_n40_k24")]
    assert product == [
        ("layers.1.up", "addmm", second.line("hidden = ")),
        ("layers.1", "tanh", second.line("tanh")),
    ]
    (gradient,) = [x for name, x in backward.items() if name.startswith("contract_m40_n24_k20")]
    assert gradient == [("layers.1.up", "mm (backward)", second.line("hidden = "))]
    for kernel in [*forward.values(), *backward.values()]:
        assert kernel
        assert all(line.startswith(f"{second.file}:") for _, _, line in kernel)


def test_checkpoints_of_like_layers_keep_their_own_modules(requests, tmp_path):
    job = Job(tmp_path / "model.py")
    job.train([56, 72], 0.5, True)
    _, backward = (kernels_of(key, tmp_path) for key in requests.values())
    for width, module in ((56, "blocks.0.fc1"), (72, "blocks.1.fc1")):
        (gradient,) = [x for name, x in backward.items() if f"_m{width}_n24_k20" in name]
        assert gradient == [(module, "mm (backward)", job.line("hidden = "))]


def latest_miss(skipped=0):
    miss = json.loads(uop("explain", "--json"))[skipped]
    return miss["cause"], miss["module"], miss["op"], miss["line"]


def test_a_miss_leads_to_the_first_line_that_differs(tmp_path):
    job = Job(tmp_path / "model.py")
    job.infer([33, 34, 35])
    job.infer([33, 36, 37])
    assert latest_miss() == ("shape", "blocks.1.fc1", "addmm", job.line("hidden = "))
    job.infer([33, 36, 37], 0.75)
    constant = ("constant", "", "mul", job.line("softmax"))
    assert latest_miss() == constant
    Job(tmp_path / "later.py").infer([33, 36, 37], 0.75)
    assert latest_miss() == constant


STACK = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        x = torch.sin(x)
        x = self.layers(x)
        return torch.softmax(x, 1)
"""


@pytest.fixture
def new_daemon(tmp_path, monkeypatch):
    """One that has no other test's graph to compare a miss with."""
    with Daemon(tmp_path / "daemon") as daemon:
        client = daemon.client()
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        monkeypatch.setenv("UOPD_ADDRESS", daemon.address)
        yield daemon


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize(
    ("place", "replacement", "op"),
    [
        (slice(3, 4), [nn.ReLU()], "relu"),
        (slice(2, 2), [nn.Tanh()], "tanh"),
        (slice(4, 4), [nn.Dropout()], "native_dropout"),
        (slice(4, 4), [nn.Linear(43, 43)], "addmm"),
        (slice(3, 4), [], "addmm"),
    ],
    ids=["swapped", "inserted", "dropout", "linear", "removed"],
)
def test_a_miss_leads_to_the_op_that_was_edited(
    new_daemon, tmp_path, trains, place, replacement, op
):
    job = Job(tmp_path / "model.py", STACK)
    run = job.train if trains else job.infer
    layers = [nn.Linear(24, 41), nn.GELU(), nn.Linear(41, 43), nn.GELU(), nn.Linear(43, 7)]
    run(layers)
    layers[place] = replacement
    run(layers)
    forward = latest_miss(skipped=int(trains))
    assert forward == ("new_graph", f"layers.{place.start}", op, job.line("self.layers(x)"))


@pytest.mark.parametrize(
    ("source", "path"),
    [
        ("L['self']", ""),
        ("L['self'].blocks[3].mlp", "blocks.3.mlp"),
        ("L['self']._modules['blocks']._modules['3']", "blocks.3"),
        ("L['self_attention'].heads['a']", "self_attention.heads.a"),
        ("G['model'].fc", "model.fc"),
    ],
)
def test_a_modules_path_reads_as_in_named_modules(source, path):
    assert origins._path_of(source) == path


def test_a_long_path_that_is_not_unicode_is_sent_by_its_end():
    text = origins._bounded("\U0001f600" * 2000 + "/caf\udce9.py")
    assert len(text.encode()) <= 1024
    assert re.fullmatch("[.]{3}\U0001f600+" + re.escape("/caf\\udce9.py"), text)
