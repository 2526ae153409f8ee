"""What the first release stored. These files never change: a later version must still open them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format, text_format

from tests.faults.graphs import run_here
from tests.faults.rpc import Stub
from uopd.v1.graph_pb2 import Graph

FIXTURES = Path(__file__).parent / "format1"
PARSERS = {
    ".pb": Graph.FromString,
    ".textproto": lambda data: text_format.Parse(data, Graph()),
    ".json": lambda data: json_format.Parse(data, Graph()),
}


def contents(daemon):
    batches = daemon.stub.call("ListEntries")
    return sorted((e.key, e.kind, e.bytes) for batch in batches for e in batch.entries)


def test_the_folder_and_the_archive_hold_the_same_sound_entries(start, tmp_path):
    shutil.copytree(FIXTURES / "cache", tmp_path / "old" / "cache")
    opened, imported = start.daemon(folder=tmp_path / "old"), start.daemon()
    verdict = opened.stub.call("Verify")
    assert (verdict.checked, list(verdict.damaged_keys)) == (2, [])
    assert imported.stub.import_archive((FIXTURES / "cache.archive").read_bytes()).imported == 2
    assert contents(opened) == contents(imported)


@pytest.mark.parametrize("suffix", PARSERS)
def test_the_graph_still_means_what_it_did(daemon, suffix):
    graph = PARSERS[suffix]((FIXTURES / f"row_sums{suffix}").read_bytes())
    out, a, b = np.zeros(2, np.float32), np.arange(6, dtype=np.float32), np.float32([3, -1, 2])
    run_here(Stub(daemon.address).compile(graph), out, a, b)
    np.testing.assert_array_equal(out, np.maximum(a.reshape(2, 3) * b, 0.5).sum(axis=1))
