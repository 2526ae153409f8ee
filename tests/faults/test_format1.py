"""What the first release stored. These files never change: a later version must still open them."""

import hmac
import json
import shutil
import struct
import subprocess
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from tests.faults.graphs import INPUT, check_table, run_here
from tests.faults.processes import eventually
from tests.faults.rpc import Session, Stub
from uopd import runtime
from uopd.device import Device
from uopd.v1.daemon_pb2 import Miss
from uopd.v1.graph_pb2 import Graph

FIXTURES = Path(__file__).parent / "format1"
# A cache after a search: a winner, two jobs' pins, the ledger, and programs of other kinds.
TUNED = FIXTURES / "tuned"
KEYS = {k: bytes.fromhex(v) for k, v in json.loads((TUNED / "keys.json").read_text()).items()}
PARSERS = {
    ".pb": Graph.FromString,
    ".textproto": lambda data: text_format.Parse(data, Graph()),
    ".json": lambda data: json_format.Parse(data, Graph()),
}


def contents(daemon):
    batches = daemon.stub.call("ListEntries")
    return sorted((e.key, e.kind, e.bytes) for batch in batches for e in batch.entries)


@pytest.mark.parametrize(("kept", "entries"), [(FIXTURES, 2), (TUNED, 15)])
def test_the_folder_and_the_archive_hold_the_same_sound_entries(start, tmp_path, kept, entries):
    shutil.copytree(kept / "cache", tmp_path / "old" / "cache")
    opened, imported = start.daemon(folder=tmp_path / "old"), start.daemon()
    verdict = opened.stub.call("Verify")
    assert (verdict.checked, list(verdict.damaged_keys)) == (entries, [])
    assert imported.stub.import_archive((kept / "cache.archive").read_bytes()).imported == entries
    assert contents(opened) == contents(imported)
    for key, _, _ in contents(opened):
        opened.stub.call("ShowEntry", key_prefix=key.hex())


@pytest.fixture
def upgraded(start, tmp_path):
    shutil.copytree(TUNED / "cache", tmp_path / "old" / "cache")
    return start.daemon("--local_workers=1", folder=tmp_path / "old")


def stored(daemon, name):
    return daemon.stub.call("GetProgram", key=KEYS[name])


@pytest.mark.skipif(not runtime.host_target().startswith("x86-64-v"), reason="needs AVX2")
def test_its_programs_still_run(upgraded):
    x = np.arange(256 * 512, dtype=np.float32).reshape(256, 512) % 7
    programs = [stored(upgraded, name) for name in ("default", "early_job", "tuned", "late_job")]
    assert programs[0].program == programs[1].program != programs[2].program == programs[3].program
    for program in programs:
        out = np.zeros(512, np.float32)
        run_here(program, out, x)
        np.testing.assert_array_equal(out, x.sum(axis=0))
    check_table(stored(upgraded, "constants"), 1, 64)
    out = np.zeros(4, np.int32)
    runtime.Program(stored(upgraded, "variable").program).run([out.ctypes.data], [16], [7])
    assert list(out) == [7] * 4


def test_its_opencl_program_still_runs(upgraded, start):
    start.worker(upgraded, "--device=opencl", f"--binary_cache={upgraded.folder / 'binaries'}")
    eventually(lambda: upgraded.stat("workers") == 2)
    session = Session(upgraded.stub, "opencl")
    buffers = session.allocate(INPUT.nbytes, INPUT.nbytes)
    session.call("Execute", key=KEYS["opencl"], buffers=buffers, timeout=300)
    assert session.download(buffers[1], INPUT.nbytes) == np.ones_like(INPUT).tobytes()


on_x86 = pytest.mark.skipif(not runtime.host_target().startswith("x86"), reason="needs x86-64")


def saved_program(name):
    return (FIXTURES / "programs" / f"{name}.program").read_bytes()


@on_x86
@pytest.mark.parametrize("threads", [1, 32])
def test_its_product_still_runs_in_whole_tasks_and_in_parts(threads):
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 192, 192)).astype(np.float32)
    arrays = [np.zeros_like(a), a, b]
    program = runtime.Program(saved_program("task_parts"), threads=threads)
    program.run([x.ctypes.data for x in arrays], [x.nbytes for x in arrays])
    np.testing.assert_array_equal(arrays[0], a @ b)


def run_on(device_name, program, arrays, members, variables=()):
    """Runs a saved program with each array on a member of the device, and updates the first."""
    device = Device(device_name)
    places = [device.allocate(x.nbytes, member) for x, member in zip(arrays, members, strict=True)]
    for place, array in zip(places, arrays, strict=True):
        device.upload(place, array.data)
    device.load(saved_program(program)).bind(places, [x.nbytes for x in arrays]).run(variables)
    device.download(places[0], arrays[0].data)


@on_x86
@pytest.mark.parametrize("device", ["cpu", "cpu:0,cpu:1"])
def test_its_program_for_two_devices_still_runs(device):
    out = np.zeros_like(INPUT)
    run_on(device, "placement", [out, INPUT, -INPUT], members=[1, 0, 1])
    np.testing.assert_array_equal(out, INPUT * INPUT - INPUT)


def test_its_opencl_kernel_still_gets_its_blocks_and_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    out, x = np.zeros(4096, np.int32), np.arange(4096, dtype=np.int32)
    run_on("opencl", "opencl", [out, x], members=[0, 0], variables=[7])
    np.testing.assert_array_equal(out, x + 7)


def test_a_job_keeps_its_pinned_winner_and_the_steps_of_it_are_still_known(start):
    archive, stub = (FIXTURES / "pinned.archive").read_bytes(), start.daemon().stub
    stub.import_archive(archive)
    graph = Graph.FromString((TUNED / "column_sums.pb").read_bytes())
    pinned = stub.compile(graph, target="x86-64-v3", job="started before the upgrade")
    assert pinned.program in archive
    assert stub.compile(graph, target="x86-64-v3", job="another").program not in archive
    (steps,) = stub.call("GetGraph", key=pinned.key).steps
    assert [(hint.step, hint.amount) for hint in steps.hints] == [("lanes", 64)]


def test_its_ledger_tells_that_the_compiler_has_changed(upgraded):
    graph = Graph.FromString((TUNED / "column_sums.pb").read_bytes())
    assert upgraded.stub.compile(graph, target="x86-64-v3").miss.cause == Miss.COMPILER_VERSION


def test_its_signed_entries_in_the_shared_tier_are_still_taken(start, tmp_path):
    archive, secret = (TUNED / "cache.archive").read_bytes(), b"a secret of the cluster"
    at = archive.index(struct.pack("<IB", 1, 1) + KEYS["tuned"])
    sealed = archive[at : at + struct.unpack_from("<I", archive, at - 4)[0]]
    redis = start.redis()
    value = hmac.digest(secret, sealed, "sha256") + sealed
    quoted = '"' + "".join(f"\\x{byte:02x}" for byte in value) + '"'
    redis.command("--quoted-input", "SET", f"uopd:1:entry:{KEYS['tuned'].hex()}", quoted)
    (tmp_path / "secret").write_bytes(secret)
    daemon = start.daemon(redis.flag, f"--cluster_secret_file={tmp_path / 'secret'}")
    assert stored(daemon, "tuned").program == sealed[37:-8]


def facts(scope, prefix=""):
    """What old peers and old files rely on, in a proto file or a message."""
    for enum in scope.enum_type:
        yield from ((prefix, enum.name, value.name, value.number) for value in enum.value)
    for field in getattr(scope, "field", ()):
        yield prefix, field.name, field.number, field.label, field.type, field.type_name
    for service in getattr(scope, "service", ()):
        yield from ((service.name, str(method)) for method in service.method)
    for message in (*getattr(scope, "message_type", ()), *getattr(scope, "nested_type", ())):
        yield from facts(message, f"{prefix}.{message.name}")


def reserved(scope, prefix=""):
    """The (message, name, number) of fields that may have been deleted: both parts are reserved."""
    for message in (*getattr(scope, "message_type", ()), *getattr(scope, "nested_type", ())):
        path = f"{prefix}.{message.name}"
        for name, numbers in product(message.reserved_name, message.reserved_range):
            yield from ((path, name, number) for number in range(numbers.start, numbers.end))
        yield from reserved(message, path)


def test_every_name_and_number_of_the_protocol_is_still_there_or_reserved(tmp_path):
    root = FIXTURES.parents[2] / "proto"
    sources = [str(path.relative_to(root)) for path in root.glob("uopd/v1/*.proto")]
    subprocess.run(["protoc", "-o", tmp_path / "now", *sources], cwd=root, check=True)
    then, now = (
        FileDescriptorSet.FromString(path.read_bytes()).file
        for path in (FIXTURES / "protocol.descriptors", tmp_path / "now")
    )
    old = {fact for file in then for fact in facts(file)}
    gone = old - {fact for file in now for fact in facts(file)}
    assert len(old) > 200
    assert {fact[:3] for fact in gone} <= {field for file in now for field in reserved(file)}


def test_a_training_step_still_compiles(daemon):
    graph = Graph.FromString((FIXTURES / "gpt_train.pb").read_bytes())
    assert Stub(daemon.address).compile(graph, timeout=300).signature.launches


@pytest.mark.parametrize("suffix", PARSERS)
def test_the_graph_still_means_what_it_did(daemon, suffix):
    graph = PARSERS[suffix]((FIXTURES / f"row_sums{suffix}").read_bytes())
    out, a, b = np.zeros(2, np.float32), np.arange(6, dtype=np.float32), np.float32([3, -1, 2])
    run_here(Stub(daemon.address).compile(graph), out, a, b)
    np.testing.assert_array_equal(out, np.maximum(a.reshape(2, 3) * b, 0.5).sum(axis=1))
