"""The causes of misses, the status page and timelines."""

import json
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests import browser
from tests.faults.graphs import scaled, sums
from tests.faults.processes import eventually, run
from tests.faults.rpc import Stub, fails
from uopd.graph import GraphBuilder
from uopd.v1.daemon_pb2 import CompileOptions, Miss
from uopd.v1.graph_pb2 import FLOAT16, FLOAT32, FLOAT64, Node

GRAPH_FILE = Path(__file__).parent / "format1" / "row_sums.pb"


def test_each_cause_of_a_miss_is_named(start):
    daemon = start.daemon()

    def miss(graph, target="x86-64", **fields):
        found = daemon.stub.compile(graph, target=target, **fields).miss
        return Miss.Cause.Name(found.cause), found.detail

    assert miss(scaled())[0] == "NEW_GRAPH"
    assert miss(scaled()) == ("CAUSE_UNSPECIFIED", "")
    assert miss(scaled(8)) == ("SHAPE", "parameter 0 has shape [8, 8] and had [4, 8]")
    assert miss(scaled(4, 0.25)) == ("CONSTANT", "a constant of type float32 is 0.25 and was 0.5")
    assert miss(scaled(4, 0.25, FLOAT64)) == ("DTYPE", "parameter 0 is float64 and was float32")
    assert miss(scaled(4, 0.25, FLOAT64, alias_group=1))[0] == "ARGUMENTS"
    assert miss(scaled(4, 0.25), "aarch64") == ("TARGET", "the target went from x86-64 to aarch64")
    assert miss(scaled(4, 0.25), "aarch64", options=CompileOptions(stable_sigmoid=True)) == (
        "OPTION",
        "the options went from {} to {stable_sigmoid}",
    )

    daemon.stub.call("Purge", all=True)
    daemon.stop()
    daemon.start()
    assert miss(scaled())[0] == "EVICTION"

    # Each row of the ledger is a graph's hash, then its compiler's.
    ledger = bytearray((daemon.cache / "ledger").read_bytes())
    ledger[8::16] = bytes(byte ^ 1 for byte in ledger[8::16])
    (daemon.cache / "ledger").write_bytes(ledger)
    assert miss(scaled(8))[0] == "COMPILER_VERSION"

    listed = json.loads(run("uop", "explain", "--json", f"--address={daemon.address}").stdout)
    assert [row["cause"] for row in listed] == ["compiler_version", "eviction"]


def test_a_float_is_named_as_its_author_wrote_it(start):
    stub = start.daemon().stub
    stub.compile(scaled(factor=0.1))
    detail = stub.compile(scaled(factor=0.003)).miss.detail
    assert detail == "a constant of type float32 is 0.003 and was 0.1"


def test_a_variables_new_bounds_are_named(start):
    stub = start.daemon().stub
    for high in (9, 10):
        g = GraphBuilder()
        out = g.parameter(FLOAT32, ())
        miss = stub.compile(g.build(g.assign(out, g.cast(g.variable(0, high), FLOAT32)))).miss
    assert miss.detail == "a variable runs from 0 to 10 and ran from 0 to 9"


def biased(rows=4, dtype=FLOAT32, sum_type=FLOAT32):
    """With only the casts and broadcasts that it needs, as frameworks build it."""
    g = GraphBuilder()
    out, x, bias = (g.parameter(dtype, shape) for shape in [(rows, 8), (rows, 8), (1, 8)])
    if rows > 1:
        bias = g.expand(bias, x.shape)
    total = g.elementwise(Node.ADD, g.cast(x, sum_type), g.cast(bias, sum_type))
    return g.build(g.assign(out, g.cast(total, dtype)))


@pytest.mark.parametrize(
    ("change", "cause", "detail"),
    [
        ({"dtype": FLOAT16}, Miss.DTYPE, "parameter 0 is float16 and was float32"),
        ({"sum_type": FLOAT64}, Miss.DTYPE, "a node with op Add is float64 and was float32"),
        ({"rows": 1}, Miss.SHAPE, "parameter 0 has shape [1, 8] and had [4, 8]"),
    ],
)
def test_a_change_that_adds_casts_or_drops_a_broadcast_is_still_named(start, change, cause, detail):
    assert len(biased(**change).nodes) != len(biased().nodes)
    stub = start.daemon().stub
    key = stub.compile(biased()).key
    miss = stub.compile(biased(**change)).miss
    assert (miss.cause, miss.detail, miss.nearest_key) == (cause, detail, key)
    assert stub.compile(scaled()).miss.cause == Miss.NEW_GRAPH


def test_misses_over_the_same_constant_have_the_same_place(start):
    stub = start.daemon().stub
    graphs = [sums(1, 2), sums(1, 3), sums(1, 4), sums(5, 4)]
    _, a, b, c = (stub.compile(graph).miss.place for graph in graphs)
    assert a == b != c


def test_a_recent_key_gives_its_graph_back(start):
    stub = start.daemon().stub
    for job in ("", "pinned"):
        assert stub.call("GetGraph", key=stub.compile(sums(1), job=job).key).graph == sums(1)
    with fails("NOT_FOUND"):
        stub.call("GetGraph", key=bytes(32))


def test_names_stay_text_on_the_status_page(start):
    markup = "<img src=x onerror=alert(1)>&amp;"
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    start.worker(daemon, f"--name=w\x1b{markup}")
    eventually(lambda: daemon.stat("workers"))
    stub = Stub(daemon.address, metadata=[("x-request-id", f"r{markup}")])
    for _ in range(4):
        key = stub.compile(sums(1)).key
    stub.call("ReportRuns", key=key, runs=1234)

    tags, cells = set(), []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), cells.append
    parser.feed(browser.dom(f"http://{daemon.announced('metrics')}/"))
    assert "img" not in tags
    assert {f"w\\x1b{markup}", f"r{markup}", "75.0%", "new_graph", "1234"} <= set(cells)


def test_a_trace_has_the_compile_and_then_the_run(start, tmp_path):
    path = tmp_path / "trace.json"
    address = f"--address={start.daemon().address}"
    assert run("uop", "run", GRAPH_FILE, "--random", f"--trace={path}", address).returncode == 0
    spans = [event for event in json.loads(path.read_text())["traceEvents"] if event["ph"] == "X"]
    decode, plan, compiled, launched = sorted(spans, key=lambda span: span["ts"])
    assert (decode["name"], plan["name"]) == ("decode", "plan")
    assert compiled["name"] == launched["name"]
    assert compiled["pid"] != launched["pid"]
