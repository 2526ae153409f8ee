"""Asking by digest: a crowd costs one decode, and no caller can spoil or stall another's answer."""

import contextlib
import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.faults.graphs import chain, check_sums, check_table, sums, table
from tests.faults.processes import eventually, run, scrape
from tests.faults.rpc import Stub, fails
from uopd.client import Client
from uopd.settings import Settings
from uopd.v1 import daemon_pb2 as pb

LARGE = 64 << 10


def digest_of(graph, **fields):
    return hashlib.sha256(pb.CompileRequest(graph=graph, **fields).SerializeToString()).digest()


def invite(stub, graph):
    with fails("NOT_FOUND", "send it to Compile"):
        stub.call("CompileByDigest", digest=digest_of(graph))


def calls(metrics, method, code="OK"):
    return scrape(metrics).get(f'uopd_requests_total{{method="{method}",code="{code}"}}', 0)


def decodes(metrics):
    return scrape(metrics)['uopd_phase_seconds_count{phase="decode"}']


def ask_with_python(address, graph, _folder):
    Client(Settings(addresses=(address,))).describe(graph, "x86-64")


def ask_with_cpp(address, graph, folder):
    (folder / "graph").write_bytes(graph.SerializeToString())
    result = run("uop", "compile", folder / "graph", f"--address={address}")
    assert result.returncode == 0, result.stderr


def test_a_digest_gets_what_its_request_got(start):
    stub = start.daemon().stub
    for fields in ({}, {"omit_program": True}, {"job": "a"}, {"target": "aarch64"}):
        stub.compile(sums(1), **fields)
        by_digest = stub.call("CompileByDigest", digest=digest_of(sums(1), **fields))
        assert by_digest == stub.compile(sums(1), **fields)
    with fails("INVALID_ARGUMENT", "a digest has 32 bytes, not 5"):
        stub.call("CompileByDigest", digest=b"short")
    with fails("INVALID_ARGUMENT", "not a valid uopd.v1.CompileByDigestRequest"):
        stub.channel.unary_unary("/uopd.v1.Daemon/CompileByDigest")(b"\x0a\xff")


def test_a_digest_finds_a_program_on_disk_and_asks_again_for_one_that_is_purged(start):
    daemon = start.daemon("--memory_cache_size=1M")
    daemon.stub.compile(graph := table(1, 2 << 20))
    response = daemon.stub.call("CompileByDigest", digest=digest_of(graph))
    assert response.origin == pb.CompileResponse.DISK
    check_table(response, 1, 2 << 20)
    assert run("uop", "cache", "purge", "--all", f"--address={daemon.address}").returncode == 0
    invite(daemon.stub, graph)


def test_a_crowd_waits_for_the_one_who_sends(start):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    metrics, graph = daemon.announced("metrics"), sums(1)
    daemon.freeze_compiler()
    crowd = [daemon.stub.begin("Compile", graph=graph) for _ in range(10)]
    eventually(lambda: daemon.stat("compile_queue"))
    crowd += [daemon.stub.begin("CompileByDigest", digest=digest_of(graph)) for _ in range(30)]
    daemon.thaw()
    for call in crowd:
        check_sums(call.result(), 1)
    assert decodes(metrics) == 1


def test_an_invited_caller_who_sends_another_graph_changes_no_answer(start):
    daemon = start.daemon()
    liar, wanted = Stub(daemon.address), sums(1)
    invite(liar, wanted)
    waiting = daemon.stub.begin("CompileByDigest", digest=digest_of(wanted))
    check_sums(liar.compile(sums(2)), 2)
    with fails("NOT_FOUND"):  # The invitation passes on.
        waiting.result()
    check_sums(daemon.stub.compile(wanted), 1)
    check_sums(liar.call("CompileByDigest", digest=digest_of(wanted)), 1)


def test_a_waiter_is_asked_to_send_if_the_sender_gives_up(start):
    daemon = start.daemon()
    daemon.freeze_compiler()
    sender = daemon.stub.begin("Compile", graph=sums(1))
    eventually(lambda: daemon.stat("compile_queue"))
    waiting = daemon.stub.begin("CompileByDigest", digest=digest_of(sums(1)))
    sender.cancel()
    with fails("NOT_FOUND"):
        waiting.result()
    check_sums(daemon.stub.compile(sums(1)), 1)


def test_a_refused_request_is_not_remembered(start):
    stub = start.daemon("--max_nodes=100").stub
    for _ in range(2):
        invite(stub, chain(200))
        with fails("RESOURCE_EXHAUSTED", "--max_nodes"):
            stub.compile(chain(200))


@pytest.mark.parametrize("ask", [ask_with_python, ask_with_cpp])
def test_clients_send_a_large_graph_once_and_a_small_one_at_once(start, tmp_path, ask):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    metrics = daemon.announced("metrics")
    for _ in range(3):
        ask(daemon.address, table(1, LARGE), tmp_path)
    assert (calls(metrics, "Compile"), calls(metrics, "CompileByDigest")) == (1, 2)
    ask(daemon.address, sums(1), tmp_path)
    assert (calls(metrics, "Compile"), calls(metrics, "CompileByDigest", "NOT_FOUND")) == (2, 1)


@contextlib.contextmanager
def without_digests(daemon, path):
    """Passes on to the daemon only calls that version 0.1.0 has."""

    def relay(name):
        method = daemon.stub.channel.unary_unary(f"/uopd.v1.Daemon/{name}")
        return grpc.unary_unary_rpc_method_handler(lambda request, _: method(request))

    methods = {name: relay(name) for name in ("Ping", "Compile")}
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler("uopd.v1.Daemon", methods)]
        )
        server.add_insecure_port(f"unix:{path}")
        os.chmod(path, 0o600)
        server.start()
        try:
            yield f"unix:{path}"
        finally:
            server.stop(None).wait()


@pytest.mark.parametrize("ask", [ask_with_python, ask_with_cpp])
def test_clients_send_the_graph_to_a_daemon_that_knows_no_digests(start, tmp_path, ask):
    daemon = start.daemon()
    with without_digests(daemon, tmp_path / "s") as address:
        ask(address, table(1, LARGE), tmp_path)
    assert daemon.stat("programs_compiled") == 1
