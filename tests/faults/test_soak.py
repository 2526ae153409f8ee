"""Mixed load, for ten minutes with --long."""

import contextlib
import itertools
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.graphs import chain, check_sums, check_sums_in, check_table, sums, table
from tests.faults.processes import eventually, status_field
from tests.faults.rpc import Session, Stub, fails


def client(address, seed, end):
    chance = random.Random(seed)
    for rounds in itertools.count():
        if time.monotonic() > end:
            return rounds
        stub = Stub(address)
        addend, number = chance.randrange(10**6), chance.randrange(10**6)
        check_sums(stub.compile(sums(1, addend)), 1, addend)
        check_table(stub.compile(table(number, 100_000)), number, 100_000)
        for known in range(8):
            stub.compile(sums(known), job=f"job {number}" if known == 0 else "")
        with fails("INVALID_ARGUMENT"):
            stub.compile(sums(1), target="abacus")
        stub.begin("Compile", graph=chain(chance.randrange(500))).cancel()
        with contextlib.closing(Session(stub)) as session:
            session.allocate(1 << 20)  # Left for the session's end to free.
            check_sums_in(session, chance.randrange(8))
        stub.channel.close()


def test_mixed_load_leaves_nothing_behind(start, long):
    daemon = start.daemon(
        start.redis("--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru").flag,
        "--local_workers=1",
        "--cache_size=16M",
        "--tune=idle",
    )
    check_sums_in(Session(daemon.stub), 0)

    def memory():
        children = daemon.children("uopd-worker") + daemon.children("uopd-compiler")
        return sum(int(status_field(pid, "RssAnon") or 0) for pid in [daemon.pid, *children]) / 1024

    def open_files():
        return len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))

    seconds = 600 if long else 2
    end, samples = time.monotonic() + seconds, []
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client, daemon.address, seed, end) for seed in range(4)]
        while time.monotonic() < end:
            time.sleep(seconds / 100)
            samples.append(memory())
        rounds = sum(future.result() for future in clients)
    assert rounds
    eventually(lambda: daemon.stat("sessions") == daemon.stat("worker_buffer_bytes") == 0)
    eventually(lambda: open_files() < 300)
    assert daemon.stat("compile_queue") == daemon.stat("compiler_crashes") == 0
    if long:
        fifth = len(samples) // 5
        by_fifth = [statistics.median(samples[i * fifth : (i + 1) * fifth]) for i in range(5)]
        print(f"{rounds} rounds; MiB in each fifth of the time: {[round(m) for m in by_fifth]}")
        assert by_fifth[-1] <= 1.1 * by_fifth[2]
