"""Programs that a client asks of a worker on its own machine, without the daemon in between."""

import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.faults.graphs import INPUT, endless, sums
from tests.faults.processes import eventually, scrape
from tests.faults.rpc import Session, fails
from uopd import GraphError, SessionLostError, UopdError, trust
from uopd.client import Client
from uopd.graph import GraphBuilder
from uopd.settings import Settings
from uopd.v1.daemon_pb2 import ExecuteRequest
from uopd.v1.graph_pb2 import INT32, Node

OK, INVALID_ARGUMENT, NOT_FOUND = (
    grpc.StatusCode[name].value[0] for name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND")
)


def increment():
    g = GraphBuilder()
    x = g.parameter(INT32, (1,))
    return g.build(g.assign(x, g.elementwise(Node.ADD, x, g.constant(1, INT32))))


class Counter:
    """A session of the Python client, with a number that each run adds one to."""

    def __init__(self, daemon):
        self.client = Client(Settings(addresses=(daemon.address,)))
        self.session = self.client.open_session()
        self.place = self.session.allocate(4)
        self.session.upload(self.place, memoryview(bytes(4)))
        self.program = self.client.compile_for(self.session, increment())

    def run(self, times=1):
        for _ in range(times):
            self.program.run([self.place], [4])

    def value(self):
        value = np.zeros(1, np.int32)
        self.session.download(self.place, value.data)
        return value[0]


class Line:
    """A bare connection to the worker of a bare session."""

    def __init__(self, session):
        address = dict(session.stream.initial_metadata())["uopd-direct-bin"]
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(60)
        self.socket.connect(f"\0uopd-worker-{address.hex()}")

    def send(self, body):
        self.socket.sendall(struct.pack("<I", len(body)) + body)

    def code(self):
        """Of the next answer, or None if the worker hangs up."""
        try:
            return (self.socket.recv(4096)[4:5] or [None])[0]
        except ConnectionResetError:
            return None

    def ask(self, body):
        self.send(body)
        return self.code()


def execute(**fields):
    return ExecuteRequest(**fields).SerializeToString()


def start_watched(start):
    """A daemon, and a function that gives how many Execute calls it has served."""
    daemon = start.daemon("--local_workers=1", "--metrics_listen=127.0.0.1:0")
    metrics = daemon.announced("metrics")
    return daemon, lambda: sum(n for name, n in scrape(metrics).items() if '"Execute"' in name)


def load_endless(counter):
    """The program, which a refused run has made the worker load."""
    program = counter.client.compile_for(counter.session, endless())
    with pytest.raises(GraphError):
        program.run([counter.place], [2])
    return program


def test_only_first_runs_pass_the_daemon_and_every_run_happens_and_counts_once(start):
    daemon, relayed = start_watched(start)
    counters = [Counter(daemon) for _ in range(3)]
    for counter in counters:
        counter.run()
    bare = Session(daemon.stub)
    fields = {"key": counters[0].program.key, "buffers": bare.allocate(4)}
    with ThreadPoolExecutor(7) as pool:
        calls = [pool.submit(counter.run, 100) for counter in counters * 2]
        calls.append(pool.submit(lambda: [bare.call("Execute", **fields) for _ in range(20)]))
        for call in calls:
            call.result()
    assert [counter.value() for counter in counters] == [201] * 3
    assert bare.download(fields["buffers"][0], 4) == np.int32(20).tobytes()
    assert (relayed(), daemon.stat("executions")) == (23, 623)
    assert daemon.stub.call("ListWorkers").workers[0].executions == 623

    counter = counters[0]
    with pytest.raises(GraphError, match="2 bytes"):
        counter.program.run([counter.place], [2])
    counter.run()
    assert (counter.value(), relayed()) == (202, 23)
    counter.session.close()
    eventually(lambda: daemon.stat("sessions") == 3)
    with pytest.raises(SessionLostError):
        counter.run()


def test_a_worker_of_an_untrusted_user_is_reached_through_the_daemon(start, monkeypatch):
    daemon, relayed = start_watched(start)
    counter = Counter(daemon)
    monkeypatch.setattr(trust, "_check_user", refuse)
    counter.run(3)
    assert (counter.value(), relayed()) == (3, 3)


def refuse(user, settings):
    raise trust.UntrustedError


def test_a_connection_needs_a_sessions_id_and_reaches_only_that_session(start):
    daemon = start.daemon("--local_workers=1")
    owner, other = Session(daemon.stub), Session(daemon.stub)
    key = daemon.stub.compile(increment()).key
    secret, mine = owner.allocate(4), other.allocate(4)
    owner.call("Execute", key=key, buffers=secret)
    other.call("Execute", key=key, buffers=mine)
    for wrong in (b"", bytes(16), bytes(1000)):
        assert Line(other).ask(wrong) is None

    line = Line(other)
    assert line.ask(other.about.id) == OK
    assert line.ask(execute(session=owner.about.id, key=key, buffers=secret)) == INVALID_ARGUMENT
    assert line.ask(b"\xff") == INVALID_ARGUMENT
    assert line.ask(execute(key=bytes(32), buffers=mine)) == NOT_FOUND
    assert line.ask(execute(key=key, buffers=mine)) == OK
    assert owner.download(secret[0], 4) == np.int32(1).tobytes()
    assert other.download(mine[0], 4) == np.int32(2).tobytes()

    other.close()
    assert line.code() is None
    assert Line(owner).ask(other.about.id) is None


def test_a_program_is_stopped_when_its_caller_hangs_up(start):
    daemon = start.daemon("--local_workers=1")
    counter, session = Counter(daemon), Session(daemon.stub)
    key, (buffer,) = daemon.stub.compile(endless()).key, session.allocate(4)
    with fails("INVALID_ARGUMENT"):  # The worker loads the program before it finds that out.
        session.call("Execute", key=key, buffers=[buffer], sizes=[2])
    line = Line(session)
    assert line.ask(session.about.id) == OK
    line.send(execute(key=key, buffers=[buffer]))
    (worker,) = daemon.children("uopd-worker")
    eventually(lambda: cpu_ticks(worker) > 30)
    line.socket.close()
    counter.run(2)
    assert (counter.value(), daemon.stat("workers_lost")) == (2, 0)


def cpu_ticks(pid):
    with open(f"/proc/{pid}/stat") as file:
        return int(file.read().rpartition(")")[2].split()[11])


def test_a_direct_run_is_stopped_at_the_limit_and_its_session_lives_on(start):
    daemon = start.daemon("--execute_timeout=2s")
    start.worker(daemon)
    eventually(lambda: daemon.stat("workers"))
    counter = Counter(daemon)
    counter.run()
    with pytest.raises(UopdError, match="--execute_timeout"):
        load_endless(counter).run([counter.session.allocate(4)], [4])
    counter.run()
    assert counter.value() == 2


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_silent_worker_loses_the_session(start, number):
    daemon = start.daemon("--worker_timeout=3s")
    worker = start.worker(daemon)
    eventually(lambda: daemon.stat("workers"))
    counter = Counter(daemon)
    counter.run(2)
    worker.send(number)
    os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
    for _ in range(2):
        with pytest.raises(SessionLostError):
            counter.run()


def test_an_evicted_program_that_the_worker_lacks_is_compiled_again(start):
    daemon = start.daemon("--local_workers=1")
    counter = Counter(daemon)
    counter.run(2)
    program = counter.client.compile_for(counter.session, sums(5))
    daemon.stub.call("Purge", all=True)
    places, result = [counter.session.allocate(INPUT.nbytes) for _ in range(2)], INPUT.copy()
    counter.session.upload(places[0], INPUT.data)
    program.run(places, [INPUT.nbytes] * 2)
    counter.session.download(places[1], result.data)
    np.testing.assert_array_equal(result, INPUT + 5)
