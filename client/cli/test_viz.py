"""The pages of uop viz, as Chromium renders them."""

import html
import json
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests import browser
from tests.daemon_process import Daemon
from uopd.graph import GraphBuilder
from uopd.user_daemon import find_program
from uopd.v1.graph_pb2 import FLOAT32, INT32, Node, Origins

MATMUL = Path(__file__).parents[2] / "examples/graphs/matmul.textproto"
NAME = "</script><img src=x onerror=document.body.remove()>"
SCALED = """
nodes { op: PARAM dtype: INT32 param { slot: 0 size: 4 } }
nodes { op: DEFINE_VAR dtype: INT32 var { name: "%s" min: 0 max: 9 } }
nodes { op: CONST dtype: INT32 int_value: 1 }
nodes { op: MUL src: [0, 2] }
nodes { op: ADD src: [3, 1] }
nodes { op: ASSIGN src: [0, 4] }
nodes { op: SINK src: 5 }
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uop(*words, status=0, **options):
    command = [find_program("uop"), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def rendered(place=""):
    """The markup that page.html's script makes."""
    dom = browser.dom(f"{Path('page.html').resolve().as_uri()}#{place}")
    return dom[dom.index("<header>") : dom.index('<script type="application/json"')]


def story():
    found = re.search(r'id="story">(.*?)</script>', Path("page.html").read_text(), re.DOTALL)
    return json.loads(found[1])


def test_shows_a_kernels_time_steps_and_code():
    uop("viz", MATMUL, "-o", "page.html")
    page = rendered("kernels/0/Assembly")
    for text in ("contract_m", "GFLOP/s", "tile_rows=", "\tret", "rangeify", "Loops"):
        assert text in page


def test_shows_passes_and_keeps_names_as_text():
    Path("graph.textproto").write_text(SCALED % NAME)
    uop("viz", "graph.textproto", "-o", "page.html")
    page = rendered("canonicalize")
    assert "Assign int32[4]</text>" in page
    assert html.escape(NAME) in page
    assert "<img" not in page
    rules = [rule["name"] for each in story()["passes"] for rule in each["rules"]]
    assert any(name.startswith("mul_one (") for name in rules)


def fired(part):
    return {rule["name"].split()[0]: rule["count"] for rule in part["rules"]}


@pytest.mark.parametrize("target", ["x86-64-v3", "opencl"])
def test_rules_show_under_the_pass_or_kernel_that_they_rewrote(target):
    g = GraphBuilder()
    a, b, c = (g.parameter(INT32, (6, 4)) for _ in range(3))
    x, y = g.parameter(FLOAT32, (8,)), g.parameter(FLOAT32, (8, 1))
    repeated = g.reduce(Node.ADD, g.expand(y, (8, 5)), [1])
    quotient = g.elementwise(Node.DIV, g.reshape(g.reshape(b, (24,)), (6, 4)), c)
    root = g.elementwise(Node.RSQRT, g.reshape(repeated, (8,)))
    Path("graph.pb").write_bytes(
        g.build(g.assign(a, quotient), g.assign(x, root)).SerializeToString()
    )
    uop("viz", "graph.pb", "-o", "page.html", "--no_run", "--target", target)
    told = story()
    passes = {each["name"]: fired(each) for each in told["passes"]}
    assert "div_exactly" in passes["rangeify"]
    assert passes["inline_formulas"]["sum_of_equal_terms"] == 1
    kernels = [fired(kernel) for kernel in told["kernels"]]
    assert sorted(("floor_div" in k, "rsqrt" in k) for k in kernels) == [
        (False, True),
        (True, False),
    ]
    assert passes["compile_kernels"] == sum(map(Counter, kernels), Counter())
    dividing = next(i for i, k in enumerate(kernels) if "floor_div" in k)
    assert "floor_div (engine/loops/decompose/" in rendered(f"kernels/{dividing}/Rules")


def test_a_graph_of_4000_nodes_is_drawn_a_part_at_a_time_with_none_left_out():
    g = GraphBuilder()
    effects = []
    for _ in range(100):
        x = value = g.parameter(FLOAT32, (64,))
        for op in [Node.MUL, Node.ADD] * 20:
            value = g.elementwise(op, value, x)
        effects.append(g.assign(x, value))
    Path("graph.pb").write_bytes(g.build(*effects).SerializeToString())
    uop("viz", "graph.pb", "-o", "page.html", "--no_run")
    told = story()
    first = told["passes"][0]["pictures"]
    titles = {box[0] for each in first for box in told["pictures"][each]["boxes"]}
    assert sum(" Mul " in title or " Add " in title for title in titles) == 4000
    page = rendered(f"canonicalize/{first[-1]}")
    assert f"{len(first)} pictures" in page
    assert 0 < page.count("<rect") <= 200


def test_a_key_shows_its_passes_or_at_least_its_code(daemon, tmp_path):
    [compiled] = json.loads(uop("compile", MATMUL, "--json"))
    uop("viz", compiled["key"][:12], "-o", "page.html", "--no_run")
    assert story()["key"] == compiled["key"]
    assert story()["passes"]

    uop("cache", "export", "archive")
    with Daemon(tmp_path / "other") as other:
        uop("cache", "import", "archive", "--address", other.address)
        uop("viz", compiled["key"], "-o", "page.html", "--address", other.address)
    [kernel] = story()["kernels"]
    assert kernel["runMs"] > 0
    assert re.search(r"\t(ret|jmp|b\t).*\n$", kernel["listings"][0]["text"])


class Layers:
    """Builds a graph whose origins have only modules."""

    def __init__(self):
        self.g, self.origins, self.start = GraphBuilder(), Origins(texts=[""]), 0

    def named(self, module, value):
        """Gives `module` the nodes since the last call."""
        count, text = self.g.node_count - self.start, len(self.origins.texts)
        self.origins.runs.add(first_node=self.start, nodes=count, module=text)
        self.origins.texts.append(module)
        self.start += count
        return value

    def save(self, *values):
        g = self.g
        graph = g.build(*[g.assign(g.parameter(FLOAT32, x.shape), x) for x in values])
        graph.origins.CopyFrom(self.origins)
        Path("graph.pb").write_bytes(graph.SerializeToString())


def modules_by_kernel():
    return {x["name"]: [module for module, _, _ in x["origins"]] for x in story()["kernels"]}


def test_a_kernel_shows_the_origins_of_just_what_it_computes():
    layers = Layers()
    g, named = layers.g, layers.named
    a, b = g.parameter(FLOAT32, (64, 1, 48)), g.parameter(FLOAT32, (1, 80, 48))
    product = named("product", g.reduce(Node.ADD, g.elementwise(Node.MUL, a, b), [2]))
    epilogue = named(NAME, g.elementwise(Node.ERF, product))
    long = g.elementwise(Node.SIN, g.parameter(FLOAT32, (1 << 22,)))
    total = named("total", g.reduce(Node.ADD, long, [0]))
    turned = named("turned", g.permute(g.parameter(FLOAT32, (300, 200)), [1, 0]))
    layers.save(epilogue, total, turned)
    uop("viz", "graph.pb", "-o", "page.html", "--no_run", "--target", "x86-64-v3")
    kernels = modules_by_kernel()
    assert kernels["contract_m64_n80_k48_erf"] == ["product", NAME]
    assert [x for name, x in kernels.items() if name.startswith("add_")] == [["total"]] * 2
    assert [x for name, x in kernels.items() if "200x300" in name] == [["turned"]]
    page = rendered(f"kernels/{list(kernels).index('contract_m64_n80_k48_erf')}/Origins")
    assert html.escape(NAME) in page
    assert "<img" not in page


def test_a_kernel_that_many_layers_share_lists_a_bounded_number():
    layers = Layers()
    sines = (layers.g.elementwise(Node.SIN, layers.g.parameter(FLOAT32, (8,))) for _ in range(300))
    layers.save(*[layers.named(f"layer.{i}", x) for i, x in enumerate(sines)])
    uop("viz", "graph.pb", "-o", "page.html", "--no_run")
    kernels = story()["kernels"]
    assert sum(len(x["origins"]) + x["moreOrigins"] for x in kernels) == 300
    assert max(len(x["origins"]) for x in kernels) == 256


def test_says_when_graphviz_is_missing(tmp_path):
    error = uop("viz", MATMUL, "-o", "page.html", status=1, env={"PATH": str(tmp_path)})
    assert "install the graphviz package" in error
    assert not Path("page.html").exists()
