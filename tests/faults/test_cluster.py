"""Several daemons over one Redis."""

import signal

import pytest

from tests.faults.graphs import check_sums, sums
from tests.faults.processes import eventually
from tests.faults.rpc import Stub
from uopd.v1.daemon_pb2 import CompileResponse

ADDENDS = tuple(range(1, 7))


def total(daemons, name):
    return sum(daemon.stat(name) for daemon in daemons)


def crowd(daemons):
    """64 clients, each with its own connection, that ask for one program."""
    stubs = [Stub(daemons[i % len(daemons)].address) for i in range(64)]
    return [(stub, stub.begin("Compile", graph=sums(*ADDENDS))) for stub in stubs]


@pytest.mark.parametrize("victim", ["nobody", "requester", "holder"])
def test_64_cold_clients_on_3_daemons_compile_each_kernel_once(start, victim):
    redis = start.redis()
    daemons = [start.daemon(redis.flag, "--shared_cache_lease=1500ms") for _ in range(3)]
    holder, others = daemons[0], daemons[1:]
    holder.freeze_compiler()
    requester = start.client(holder, sums(*ADDENDS))
    eventually(lambda: holder.stat("compile_queue"))
    clients = crowd(daemons)
    eventually(lambda: all(daemon.stat("shared_cache_lease_waits") for daemon in others))

    if victim == "holder":
        holder.kill()
        daemons = others
    else:
        if victim == "requester":
            assert requester.process.poll() is None
            requester.kill()
        holder.thaw()

    def result(call):  # A client whose daemon has died tries the next address.
        if victim == "holder" and call.code().name == "UNAVAILABLE":
            return others[0].stub.compile(sums(*ADDENDS))
        return call.result()

    responses = [result(call) for _, call in clients]
    assert len({response.program for response in responses}) == 1
    check_sums(responses[0], *ADDENDS)
    assert total(daemons, "programs_compiled") == 1
    assert total(daemons, "kernels_compiled") == len(ADDENDS)
    assert redis.command("KEYS", "*lease*") == []


def test_different_programs_on_different_daemons_share_their_kernels(start):
    redis = start.redis()
    daemons = [start.daemon(redis.flag) for _ in range(3)]
    calls = [d.stub.begin("Compile", graph=sums(*ADDENDS, 100 + i)) for i, d in enumerate(daemons)]
    for i, call in enumerate(calls):
        check_sums(call.result(), *ADDENDS, 100 + i)
    assert total(daemons, "kernels_compiled") == len(ADDENDS) + 3
    key = calls[0].result().key
    assert daemons[1].stub.call("GetProgram", key=key).program == calls[0].result().program


def test_a_lease_is_renewed_while_its_holder_lives(start):
    redis = start.redis()
    holder = start.daemon(redis.flag, "--shared_cache_lease=2s")
    holder.freeze_compiler()
    call = holder.stub.begin("Compile", graph=sums(1))
    (lease,) = eventually(lambda: redis.command("KEYS", "*lease*"))
    expiry = redis.command("PEXPIRETIME", lease)
    eventually(lambda: int(redis.command("PEXPIRETIME", lease)[0]) > int(expiry[0]))
    holder.thaw()
    check_sums(call.result(), 1)


@pytest.mark.parametrize("fault", ["gone", "hung", "full"])
def test_daemons_serve_alone_through_a_fault_and_then_share_again(start, fault):
    redis = start.redis()
    pace = ("--shared_cache_timeout=500ms", "--shared_cache_lease=1s")
    a, b = (start.daemon(redis.flag, *pace) for _ in range(2))
    harm, cure = {
        "gone": (redis.kill, redis.start),
        "hung": (lambda: redis.send(signal.SIGSTOP), lambda: redis.send(signal.SIGCONT)),
        "full": tuple(lambda n=n: redis.command("CONFIG", "SET", "maxmemory", n) for n in (1, 0)),
    }[fault]
    harm()
    for daemon in (a, b):
        response = daemon.stub.compile(sums(1))
        assert response.origin == CompileResponse.COMPILED
        check_sums(response, 1)
        assert daemon.stat("shared_cache_errors")
    cure()
    eventually(lambda: total((a, b), "shared_cache_connected") == 2)
    a.stub.compile(sums(2))
    assert b.stub.compile(sums(2)).origin == CompileResponse.SHARED


def test_a_pause_of_the_server_past_the_timeout_causes_no_second_compile(start):
    redis = start.redis()
    daemons = [start.daemon(redis.flag, "--shared_cache_lease=5m") for _ in range(3)]
    holder, waiter, latecomer = daemons
    holder.freeze_compiler()
    calls = [holder.stub.begin("Compile", graph=sums(1))]
    eventually(lambda: redis.command("KEYS", "*lease*"))
    calls.append(waiter.stub.begin("Compile", graph=sums(1)))
    eventually(lambda: waiter.stat("shared_cache_lease_waits"))
    redis.send(signal.SIGSTOP)
    calls.append(latecomer.stub.begin("Compile", graph=sums(1)))
    eventually(lambda: total(daemons, "shared_cache_connected") == 0)
    holder.thaw()
    redis.send(signal.SIGCONT)
    for call in calls:
        check_sums(call.result(), 1)
    assert total(daemons, "programs_compiled") == total(daemons, "kernels_compiled") == 1
    eventually(lambda: not redis.command("KEYS", "*lease*"))


def test_what_is_stored_during_a_pause_is_shared_after_it(start):
    redis = start.redis()
    a, b = (start.daemon(redis.flag, "--shared_cache_lease=5m") for _ in range(2))
    redis.send(signal.SIGSTOP)
    eventually(lambda: not a.stat("shared_cache_connected"))
    a.stub.call("PutTrace", key=bytes(32), trace=b"kept")
    redis.send(signal.SIGCONT)
    eventually(lambda: redis.command("KEYS", "*entry*"))
    assert next(b.stub.call("ClaimTrace", key=bytes(32))).trace == b"kept"


def test_a_damaged_shared_entry_is_a_counted_miss_and_is_replaced(start):
    redis = start.redis()
    a, b, c = (start.daemon(redis.flag) for _ in range(3))
    a.stub.compile(sums(1))
    for name in redis.command("KEYS", "*entry*"):
        redis.command("SETRANGE", name, 100, "damage")
    check_sums(b.stub.compile(sums(1)), 1)
    assert (b.stat("shared_cache_rejected_entries"), b.stat("kernels_compiled")) == (2, 1)
    assert c.stub.compile(sums(1)).origin == CompileResponse.SHARED


def test_only_entries_signed_with_the_cluster_secret_are_taken(start, tmp_path):
    def flag(name, file, text):
        (tmp_path / file).write_bytes(text)
        return f"--{name}_file={tmp_path / file}"

    redis = start.redis()
    redis.command("CONFIG", "SET", "requirepass", "open-sesame")
    access = (redis.flag, flag("shared_cache_password", "password", b"open-sesame\n"))
    outsider = start.daemon(*access, "--cluster_secret_file=", "--insecure")
    a = start.daemon(*access, flag("cluster_secret", "a", b"a secret of the cluster"))
    b = start.daemon(
        *access, flag("cluster_secret", "b", b"\xef\xbb\xbfa secret of the cluster\r\n")
    )
    outsider.stub.compile(sums(1))
    assert a.stub.compile(sums(1)).kernels_compiled == 1
    assert a.stat("shared_cache_rejected_entries") == 2
    assert b.stub.compile(sums(1)).origin == CompileResponse.SHARED
    assert "sesame" not in a.log()
    assert "a secret of" not in a.log()
