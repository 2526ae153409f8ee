"""Compile requests: hits, bad input, limits, and compilers that fail."""

import os
import signal

import pytest

from tests.bench.growth_graphs import training_step
from tests.faults.graphs import chain, check_sums, sums, table
from tests.faults.processes import eventually, is_running, scrape
from tests.faults.rpc import Stub, fails
from uopd.graph import GraphBuilder
from uopd.v1.daemon_pb2 import CompileResponse
from uopd.v1.graph_pb2 import INT32, Graph, Node, Var


def test_programs_and_kernels_are_found_in_memory_and_after_a_restart(start):
    daemon = start.daemon("--compile_jobs=2")
    cold = daemon.stub.compile(sums(1, 2, 3))
    check_sums(cold, 1, 2, 3)
    assert (cold.origin, cold.kernels_compiled) == (CompileResponse.COMPILED, 3)
    assert daemon.stub.compile(sums(1, 2, 3)).origin == CompileResponse.MEMORY
    assert daemon.stub.call("GetProgram", key=cold.key).program == cold.program
    assert daemon.stub.compile(sums(1, 2, 3), omit_program=True).program == b""

    assert daemon.stop() == 0
    daemon.start()
    warm = daemon.stub.compile(sums(1, 2, 3))
    assert (warm.origin, warm.program) == (CompileResponse.DISK, cold.program)
    check_sums(daemon.stub.compile(sums(1, 2, 4)), 1, 2, 4)
    stats = daemon.stub.stats()
    assert (stats["programs_compiled"], stats["program_hits"]) == (1, 1)
    assert (stats["kernels_compiled"], stats["kernel_hits_disk"]) == (1, 2)


def test_each_target_has_its_own_program(start):
    stub = start.daemon().stub
    targets = ["x86-64", "x86-64-v4", "aarch64"]
    responses = [stub.compile(sums(1), target=target) for target in targets]
    assert [response.signature.target for response in responses] == targets
    assert len({response.key for response in responses}) == 3


def test_names_and_bound_values_reach_the_signature_but_not_the_key(start):
    def graph(buffer, name, value):
        return Graph(
            nodes=[
                Node(op=Node.UNIQUE, int_value=buffer),
                Node(op=Node.DEVICE, text="cpu"),
                Node(op=Node.BUFFER, dtype=INT32, src=[0, 1], int_value=4),
                Node(op=Node.DEFINE_VAR, dtype=INT32, var=Var(name=name, min=0, max=9)),
                Node(op=Node.CONST, dtype=INT32, int_value=value),
                Node(op=Node.BIND, src=[3, 4]),
                Node(op=Node.ADD, src=[2, 5]),
                Node(op=Node.ASSIGN, src=[2, 6]),
                Node(op=Node.SINK, src=[7]),
            ]
        )

    daemon = start.daemon()
    for arguments in [(7, "n", 3), (8, "m", 0), (7, "n", 3)]:
        signature = daemon.stub.compile(graph(*arguments)).signature
        (parameter,), (variable,) = signature.parameters, signature.variables
        assert (parameter.buffer, variable.name, variable.value) == arguments
    assert daemon.stat("programs_compiled") == 1


def test_bad_requests_are_refused_with_their_cause(start):
    limits = ["--max_nodes=100", "--max_rank=2", "--max_tensor_bytes=64K", "--max_message_bytes=1M"]
    daemon = start.daemon(*limits)
    stub = daemon.stub

    def with_node(**fields):
        return Graph(nodes=[sums(1).nodes[0], Node(**fields)])

    for code, cause, graph in [
        ("INVALID_ARGUMENT", "no nodes", Graph()),
        ("INVALID_ARGUMENT", "node 1: source 5", with_node(op=Node.NEG, src=[5])),
        ("INVALID_ARGUMENT", "--allow_custom_code", with_node(op=Node.GETADDR, src=[0])),
        ("RESOURCE_EXHAUSTED", "--max_rank", with_node(op=Node.RESHAPE, src=[0], dims=[4, 4, 4])),
        ("RESOURCE_EXHAUSTED", "--max_nodes", chain(97)),
        ("RESOURCE_EXHAUSTED", "--max_tensor_bytes", table(0, 128 << 10)),
        ("RESOURCE_EXHAUSTED", "larger than max", table(0, 2 << 20)),
    ]:
        with fails(code, cause):
            stub.compile(graph)
    with fails("INVALID_ARGUMENT", "unknown target"):
        stub.compile(sums(1), target="é" * 100_000)
    with fails("INVALID_ARGUMENT", "not a valid uopd.v1.CompileRequest"):
        stub.channel.unary_unary("/uopd.v1.Daemon/Compile")(b"\x0a\xff\xff" * 100)
    with fails("INVALID_ARGUMENT", "32"):
        stub.call("GetProgram", key=b"short")
    with fails("NOT_FOUND"):
        stub.call("GetProgram", key=bytes(32))
    assert stub.compile(chain(96)).program


def test_a_stuck_compile_holds_up_no_hit_and_a_full_queue_refuses_at_once(start):
    daemon = start.daemon("--max_queued_compiles=2")
    daemon.stub.compile(sums(0))
    daemon.freeze_compiler()
    addends = [1, 2] * 10
    pending = [daemon.stub.begin("Compile", graph=sums(addend)) for addend in addends]
    eventually(lambda: daemon.stat("compile_queue") == 2)
    check_sums(daemon.stub.compile(sums(0)), 0)
    with fails("RESOURCE_EXHAUSTED", "queue is full"):
        daemon.stub.compile(sums(3))
    daemon.thaw()
    for call, addend in zip(pending, addends, strict=True):
        check_sums(call.result(), addend)
    assert daemon.stat("programs_compiled") == daemon.stat("kernels_compiled") == 3


def begin_stuck_compile(daemon, graph):
    """Returns the call, and the frozen compiler process that has been given its first step."""
    metrics = daemon.announced("metrics")
    compiler = daemon.freeze_compiler()
    call = daemon.stub.begin("Compile", graph=graph)
    eventually(lambda: scrape(metrics)['uopd_phase_seconds_count{phase="queue"}'])
    return call, compiler


def test_a_crash_fails_its_own_request_alone(start):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    doomed, compiler = begin_stuck_compile(daemon, sums(1))
    bystander = daemon.stub.begin("Compile", graph=sums(2))
    eventually(lambda: daemon.stat("compile_queue") == 2)
    os.kill(compiler, signal.SIGILL)
    daemon.thaw()
    with fails("INTERNAL", "the compiler crashed with signal 4"):
        doomed.result()
    check_sums(bystander.result(), 2)
    check_sums(daemon.stub.compile(sums(1)), 1)
    assert (daemon.stat("compiler_crashes"), daemon.stat("compilers_killed")) == (1, 0)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_compile_whose_process_is_killed_is_tried_again(start, number):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    call, compiler = begin_stuck_compile(daemon, sums(1))
    os.kill(compiler, number)
    daemon.thaw()
    check_sums(call.result(), 1)
    stats = daemon.stub.stats()
    assert (stats["compilers_killed"], stats["compiler_crashes"]) == (1, 0)
    assert stats["compile_errors"] == 0


def test_a_compile_that_is_always_killed_fails_as_retryable_and_is_not_remembered(start):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    graph = chain(100_000)  # Too much to plan before the next kill.
    call, _ = begin_stuck_compile(daemon, graph)

    def kill_until_it_ends():
        for compiler in daemon.children("uopd-compiler"):
            os.kill(compiler, signal.SIGKILL)
        return call.done()

    eventually(kill_until_it_ends)
    with fails("UNAVAILABLE", "killed by signal 9 (Killed) in the last of 3 attempts"):
        call.result()
    assert daemon.stub.compile(graph, timeout=300).origin == CompileResponse.COMPILED


def test_a_compile_is_stopped_at_its_time_limit(start):
    daemon = start.daemon("--compile_timeout=200ms")
    compiler = daemon.freeze_compiler()
    with fails("RESOURCE_EXHAUSTED", "--compile_timeout"):
        daemon.stub.compile(sums(1))
    assert not is_running(compiler)
    assert (daemon.stat("compiles_stopped"), daemon.stat("compilers_killed")) == (1, 0)


def test_a_compile_is_stopped_at_its_memory_limit(start):
    daemon = start.daemon("--compile_memory=24M")
    with fails("RESOURCE_EXHAUSTED", "--compile_memory"):
        daemon.stub.compile(chain(100_000))
    check_sums(daemon.stub.compile(sums(1)), 1)


@pytest.mark.parametrize("how", ["deadline", "cancel"])
def test_a_caller_who_gives_up_frees_the_compiler_and_fails_nobody_else(start, how):
    daemon = start.daemon()
    daemon.freeze_compiler()
    first = daemon.stub.begin("Compile", graph=sums(1), timeout=0.5 if how == "deadline" else 60)
    eventually(lambda: first.done() or daemon.stat("compile_queue"))
    second = daemon.stub.begin("Compile", graph=sums(1))
    if how == "cancel":
        first.cancel()
    check_sums(second.result(), 1)
    assert daemon.stat("compile_errors") == 0


def test_metrics_count_hits_by_tier_and_logs_carry_the_request_id(start):
    daemon = start.daemon("--metrics_listen=localhost:0")
    stub = Stub(daemon.address, metadata=[("x-request-id", "job-7")])
    for _ in range(3):
        stub.compile(sums(1, 2))
    with fails("INVALID_ARGUMENT"):
        stub.compile(sums(1), target="x\nE0101 forged line")
    samples = scrape(daemon.announced("metrics"))
    assert samples["uopd_kernels_compiled_total"] == 2
    assert samples['uopd_program_hits_total{tier="memory"}'] == 2
    assert samples['uopd_phase_seconds_count{phase="kernel"}'] == 2
    assert samples['uopd_requests_total{method="Compile",code="INVALID_ARGUMENT"}'] == 1
    assert samples["uopd_cache_entries"] == 3
    lines = daemon.log().splitlines()
    assert len(lines) == 2
    assert all("[job-7]" in line for line in lines)


def test_reflection_lists_and_describes_the_services(start):
    method = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    services = {b"uopd.v1.Daemon": b"Compile", b"grpc.health.v1.Health": b"SERVING"}
    list_services = b"\x3a\x00"
    describe = [bytes([0x22, len(name)]) + name for name in services]
    ask = start.daemon().stub.channel.stream_stream(method)
    listing, *files = ask(iter([list_services, *describe]))
    for (name, member), file in zip(services.items(), files, strict=True):
        assert name in listing
        assert member in file


def test_rules_are_traced_only_on_request(start):
    quiet, tracing = start.daemon(), start.daemon("--trace_rules")
    g = GraphBuilder()
    x, y = g.parameter(INT32, (8,)), g.parameter(INT32, (8,))
    divisor = g.elementwise(Node.ADD, y, g.constant(0, INT32))
    graph = g.build(g.assign(x, g.elementwise(Node.DIV, x, divisor)))
    programs = {daemon.stub.compile(graph).program for daemon in (quiet, tracing)}
    assert len(programs) == 1
    assert "add_zero (engine/symbolic/algebra.cc:" in tracing.log()  # While scheduling.
    assert "floor_div (engine/loops/decompose/integer_ops.cc:" in tracing.log()  # While lowering.
    assert "engine/" not in quiet.log()


def test_a_small_compile_does_not_wait_for_another_clients_step(start):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    stuck, _ = begin_stuck_compile(daemon, sums(1))
    check_sums(Stub(daemon.address).compile(sums(2, 3)), 2, 3)
    assert not stuck.done()
    daemon.thaw()
    check_sums(stuck.result(), 1)


def test_a_long_step_leaves_the_express_compiler_and_waits_its_turn(start):
    daemon = start.daemon("--metrics_listen=127.0.0.1:0")
    stuck, frozen = begin_stuck_compile(daemon, sums(1))
    other = Stub(daemon.address)
    # Planning it takes several times as long as the express compiler allows.
    long = other.begin("Compile", graph=training_step(1000), timeout=300)
    (express,) = eventually(lambda: set(daemon.children("uopd-compiler")) - {frozen})
    eventually(lambda: not is_running(express))
    check_sums(Stub(daemon.address).compile(sums(2)), 2)
    assert not long.done()
    daemon.thaw()
    check_sums(stuck.result(), 1)
    assert long.result().origin == CompileResponse.COMPILED
    assert (daemon.stat("compile_errors"), daemon.stat("compilers_killed")) == (0, 0)
