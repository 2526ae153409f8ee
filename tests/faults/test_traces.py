"""The daemon's store of clients' traces."""

import concurrent.futures

import pytest

from tests.faults.processes import eventually
from tests.faults.rpc import Stub, fails

KEY = bytes(range(32))


def claim(stub):
    """The stream, which holds the claim while it is open, and its message."""
    stream = stub.call("ClaimTrace", key=KEY)
    return stream, next(stream)


def test_a_trace_outlives_a_restart_and_is_no_program(start):
    daemon = start.daemon()
    assert claim(daemon.stub)[1].claimed
    daemon.stub.call("PutTrace", key=KEY, trace=b"first")
    daemon.stub.call("PutTrace", key=KEY, trace=b"second")
    daemon.stop()
    daemon.start()
    assert claim(daemon.stub)[1].trace == b"second"
    ((entry,),) = (batch.entries for batch in daemon.stub.call("ListEntries"))
    assert daemon.stub.call("ShowEntry", key_prefix=entry.key.hex()).entry.kind == entry.TRACE
    assert not daemon.stub.call("Verify").damaged_keys
    with fails("NOT_FOUND"):
        daemon.stub.call("GetProgram", key=entry.key)


def test_a_bad_key_or_a_large_trace_is_refused(start):
    daemon = start.daemon()
    with fails("INVALID_ARGUMENT"):
        next(daemon.stub.call("ClaimTrace", key=b"short"))
    with fails("RESOURCE_EXHAUSTED", "over the limit"):
        daemon.stub.call("PutTrace", key=KEY, trace=bytes((64 << 20) + 1))


@pytest.mark.parametrize("victim", [None, "client", "daemon"])
def test_one_client_of_a_cluster_traces_while_the_others_wait(start, victim):
    def trace_or_wait(daemon):
        stub = Stub(daemon.address)
        stream, answer = claim(stub)
        if answer.claimed:
            stub.call("PutTrace", key=KEY, trace=b"heir")
            stream.cancel()
        return answer

    redis = start.redis()
    near, far = (start.daemon(redis.flag, "--shared_cache_lease=500ms") for _ in range(2))
    holder = Stub(near.address)
    stream, answer = claim(holder)
    assert answer.claimed
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        answers = pool.map(trace_or_wait, [far, far, *([] if victim == "daemon" else [near] * 2)])
        eventually(lambda: far.stat("shared_cache_lease_waits"))
        if victim == "daemon":
            near.kill()
        elif victim == "client":
            holder.channel.close()
        else:
            holder.call("PutTrace", key=KEY, trace=b"holder")
            stream.cancel()
        answers = list(answers)
    assert sum(answer.claimed for answer in answers) == bool(victim)
    assert {x.trace for x in answers if not x.claimed} == {b"heir" if victim else b"holder"}
