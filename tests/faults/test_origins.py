"""Who sees a graph's origins, and what the daemon takes for them."""

import hashlib
import json

from tests.faults.graphs import scaled
from tests.faults.processes import run
from tests.faults.rpc import Stub, fails
from uopd.v1.graph_pb2 import Graph, Node, Origins

Run = Origins.Run


def at_the_product(graph, module, file="model.py"):
    node = [node.op for node in graph.nodes].index(Node.MUL)
    only = Run(first_node=node, nodes=1, module=0, file=1, line=7, op=2)
    return Origins(texts=[module, file, "mul"], runs=[only])


def note(stub, graph, origins, **fields):
    digest = hashlib.sha256(graph.SerializeToString()).digest()
    stub.call("NoteOrigins", graph_digest=digest, origins=origins, **fields)


def test_origins_are_shown_only_to_the_identity_that_noted_them(start, tmp_path, tmp_path_factory):
    tokens = {"client": "c" * 16, "admin": "a" * 16}
    (tmp_path / "tokens").write_text("".join(f"{role} {x}\n" for role, x in tokens.items()))
    address = f"unix:{tmp_path_factory.mktemp('s')}/s"
    start.daemon(f"--token_file={tmp_path}/tokens", f"--listen={address}")
    mine, theirs = (
        Stub(address, None, [("authorization", f"Bearer {x}")]) for x in tokens.values()
    )

    def seen_by(stub, key):
        graph, misses = stub.call("GetGraph", key=key).graph, stub.call("Explain").misses
        return graph.origins.texts[:1], misses[0].origin.texts[:1]

    response = mine.compile(graph := scaled())
    note(mine, graph, at_the_product(graph, "mine"), miss=response.miss)
    assert seen_by(mine, response.key) == (["mine"], ["mine"])
    assert seen_by(theirs, response.key) == ([], [])
    note(theirs, graph, at_the_product(graph, "theirs"))
    assert seen_by(mine, response.key) == (["mine"], ["mine"])
    assert seen_by(theirs, response.key) == (["theirs"], [])

    # Origins within a request change no key, and reach nobody.
    inline = Graph(nodes=scaled(5).nodes, origins=at_the_product(graph, "inline"))
    key = mine.compile(inline).key
    assert mine.compile(scaled(5)).key == key
    assert seen_by(theirs, key) == ([], [])


def test_a_miss_names_its_node_and_explain_prints_the_origin_as_text(start):
    daemon = start.daemon()
    daemon.stub.compile(scaled())
    miss = daemon.stub.compile(graph := scaled(factor=0.25)).miss
    assert graph.nodes[miss.node].op == Node.MUL
    module = "a\x1b[2J\n\x9b\u00e9"
    note(daemon.stub, graph, at_the_product(graph, module), miss=miss)
    explain = ("uop", "explain", f"--address={daemon.address}")
    row = json.loads(run(*explain, "--json").stdout)[0]
    assert (row["module"], row["op"], row["line"]) == (module, "mul", "model.py:7")
    assert "a\\x1b[2J\\n\\xc2\\x9b\u00e9  mul  model.py:7\n" in run(*explain).stdout


def test_bad_origins_are_refused(start):
    stub = start.daemon().stub
    overlapping = [Run(first_node=2**32 - 1, nodes=2), Run(first_node=1, nodes=1)]
    for origins, code, cause in [
        (Origins(texts=["a"], runs=[Run(op=1)]), "INVALID_ARGUMENT", "names text 1"),
        (Origins(texts=["a"], runs=overlapping), "INVALID_ARGUMENT", "before the previous"),
        (Origins(texts=["a" * 1025]), "RESOURCE_EXHAUSTED", "each text 1024"),
        (Origins(texts=["a" * 1024] * 4096), "RESOURCE_EXHAUSTED", "at most 4194304 bytes"),
    ]:
        with fails(code, cause):
            note(stub, scaled(), origins)
    with fails("INVALID_ARGUMENT", "32 bytes"):
        stub.call("NoteOrigins", graph_digest=b"short")
