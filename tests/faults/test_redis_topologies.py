"""The shared tier through failovers, TLS, Sentinel and Redis Cluster."""

import contextlib
import itertools
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.faults.graphs import check_sums, sums
from tests.faults.processes import Process, eventually, run
from uopd.v1.daemon_pb2 import CompileResponse

PASSWORD = "open-sesame"
# Probes come four times in a lease. The timeout is for a busy machine.
PACE = ("--shared_cache_lease=400ms", "--shared_cache_timeout=10s")
addends = itertools.count(1)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    """tls.crt is valid for localhost and 127.0.0.1. `other` holds another authority's files."""
    folder = tmp_path_factory.mktemp("tls") / "secrets"
    script = Path(__file__).parents[2] / "deploy/make_secrets.sh"
    for each in (folder, folder / "other"):
        subprocess.run([script, each, "localhost"], check=True)
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=client"
    files = "-CA ca.crt -CAkey ca.key -keyout client.key -out client.crt"
    command = ["openssl", *request.split(), *files.split()]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "password").write_text(f"{PASSWORD}\r\n")
    return folder


class Server(Process):
    """A Redis server or Sentinel. With `secrets`, it has only TLS and wants a password."""

    def __init__(self, lines, folder, secrets, host, is_sentinel):
        super().__init__(folder)
        self.host, self.port, self.access = host, free_port(), []
        self.address = f"{host}:{self.port}"
        settings = [f"bind {host}", f"dir {folder}", "logfile log", *lines]
        if not is_sentinel:
            settings += ['save ""', "repl-diskless-sync-delay 0"]
        if secrets:
            settings += [
                "port 0",
                f"tls-port {self.port}",
                f"tls-cert-file {secrets}/tls.crt",
                f"tls-key-file {secrets}/tls.key",
                f"tls-client-cert-file {secrets}/client.crt",
                f"tls-client-key-file {secrets}/client.key",
                f"tls-ca-cert-file {secrets}/ca.crt",
                "tls-replication yes",
                "tls-cluster yes",
                f"requirepass {PASSWORD}",
                *([] if is_sentinel else [f"masterauth {PASSWORD}"]),
            ]
            self.access = ["--tls", "--cacert", secrets / "ca.crt", "-a", PASSWORD]
            self.access += ["--cert", secrets / "client.crt", "--key", secrets / "client.key"]
        else:
            settings.append(f"port {self.port}")
        (folder / "conf").write_text("\n".join(settings) + "\n")
        self.spawn("redis-server", folder / "conf", *(["--sentinel"] if is_sentinel else []))

    def command(self, *words):
        place = ["-h", self.host, "-p", str(self.port), *self.access]
        command = ["redis-cli", *place, *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()

    def has_primary(self):
        return "master_link_status:up" in self.command("INFO", "replication")


@pytest.fixture
def serve(tmp_path):
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def serve(*lines, secrets=None, host="127.0.0.1", is_sentinel=False):
            server = Server(lines, tmp_path / f"server{next(numbers)}", secrets, host, is_sentinel)
            stack.callback(server.kill)
            eventually(lambda: server.process.poll() is not None or server.command("PING"))
            assert server.process.poll() is None, server.log()
            return server

        yield serve


def access(secrets):
    return [
        f"--shared_cache_ca={secrets}/ca.crt",
        f"--shared_cache_cert={secrets}/client.crt",
        f"--shared_cache_key={secrets}/client.key",
        f"--shared_cache_password_file={secrets}/password",
    ]


def await_connected(daemons, state):
    eventually(lambda: all(each.stat("shared_cache_connected") == state for each in daemons))


def check_sharing(a, b, kernels=1):
    await_connected((a, b), 1)
    terms = list(itertools.islice(addends, kernels))
    assert a.stub.compile(sums(*terms)).origin == CompileResponse.COMPILED
    response = b.stub.compile(sums(*terms))
    assert response.origin == CompileResponse.SHARED
    check_sums(response, *terms)


class Endpoint:
    """Sends each new connection to `server`, as a managed service's name does."""

    def __init__(self, server):
        self.server = server
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.create_connection((self.server.host, self.server.port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self.copy, args=ends, daemon=True).start()

    @staticmethod
    def copy(source, sink):
        with contextlib.suppress(OSError), source:
            while data := source.recv(1 << 16):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()


@pytest.mark.parametrize("named_by", ["endpoint", "list"])
def test_daemons_leave_a_demoted_primary_for_the_new_one(start, serve, named_by):
    old, new = serve(), serve()
    new.command("REPLICAOF", old.host, old.port)
    with contextlib.closing(Endpoint(old)) as endpoint:
        hosts = endpoint.address if named_by == "endpoint" else f"{new.address},{old.address}"
        a, b = (start.daemon(f"--shared_cache=redis://{hosts}/2", *PACE) for _ in range(2))
        check_sharing(a, b)

        old.command("REPLICAOF", new.host, new.port)
        await_connected((a, b), 0)
        assert "READONLY" in a.log()
        check_sums(a.stub.compile(sums(0)), 0)

        new.command("REPLICAOF", "NO", "ONE")
        endpoint.server = new
        new.command("FLUSHALL")
        check_sharing(a, b)
        assert len(new.command("-n", 2, "KEYS", "*entry*")) == 2


def test_a_daemon_that_starts_on_a_replica_never_calls_itself_connected(start, serve):
    primary = serve()
    replica = serve(f"replicaof {primary.host} {primary.port}")
    daemon = start.daemon(f"--shared_cache=redis://{replica.address}")
    assert daemon.stat("shared_cache_connected") == 0
    assert daemon.stat("shared_cache_errors") > 0


def test_tls_needs_a_certificate_of_the_authority_for_the_host(start, serve, secrets):
    server, misnamed = (serve(secrets=secrets, host=host) for host in ("127.0.0.1", "127.0.0.2"))
    a, b = (
        start.daemon(f"--shared_cache=rediss://{host}:{server.port}", *access(secrets), *PACE)
        for host in ("localhost", "127.0.0.1")
    )
    check_sharing(a, b)
    for url, flag, cause in [
        (f"rediss://{misnamed.address}", "--verify", "not valid for 127.0.0.2"),
        (f"rediss+cluster://{misnamed.address}", "--verify", "not valid for 127.0.0.2"),
        (f"rediss://{server.address}", f"--shared_cache_ca={secrets}/other/ca.crt", "is refused"),
        (f"rediss://{server.address}", "--shared_cache_ca=", "is refused"),
        (f"rediss://nobody@{server.address}", "--verify", "password refused"),
        (f"rediss+cluster://nobody@{server.address}", "--verify", "password refused"),
    ]:
        daemon = start.daemon(f"--shared_cache={url}", *access(secrets), *PACE, flag)
        assert daemon.stat("shared_cache_connected") == 0
        assert cause in daemon.log()
        assert PASSWORD not in daemon.log()
    assert "cmdstat_unlink" not in "".join(misnamed.command("INFO", "commandstats"))

    plain = run("uopd", f"--shared_cache=redis://{server.address}", *access(secrets))
    assert plain.returncode == 2
    assert "starts with rediss" in plain.stderr


def test_daemons_follow_a_sentinels_failover(start, serve, secrets):
    # The certificate has the Sentinel's address, and not the replica's.
    old = serve(secrets=secrets)
    new = serve(
        f"replicaof {old.host} {old.port}",
        "replica-announce-ip 127.0.0.2",
        secrets=secrets,
        host="127.0.0.2",
    )
    eventually(new.has_primary)
    sentinel = serve(
        f"sentinel monitor main {old.host} {old.port} 1",
        f"sentinel auth-pass main {PASSWORD}",
        secrets=secrets,
        is_sentinel=True,
    )
    flags = [*access(secrets), f"--shared_cache_sentinel_password_file={secrets}/password", *PACE]
    gone = serve()
    gone.kill()
    url = f"--shared_cache=rediss+sentinel://{gone.address},{sentinel.address}"
    a, b = (start.daemon(f"{url}/main", *flags) for _ in range(2))
    check_sharing(a, b)
    assert "no primary named other" in start.daemon(f"{url}/other", *flags).log()

    eventually(lambda: "ok" in sentinel.command("SENTINEL", "REPLICAS", "main"))
    old.kill()
    await_connected((a, b), 0)
    eventually(lambda: sentinel.command("SENTINEL", "FAILOVER", "main") == ["OK"])
    check_sharing(a, b)


def test_a_cluster_spreads_entries_and_survives_a_node(start, serve, secrets):
    buses = [free_port() for _ in range(3)]
    first, second, spare = nodes = [
        serve("cluster-enabled yes", f"cluster-port {bus}", secrets=secrets) for bus in buses
    ]
    # With equal epochs, the other nodes might never accept the spare's takeover.
    for epoch, node in enumerate(nodes, 1):
        assert node.command("CLUSTER", "SET-CONFIG-EPOCH", epoch) == ["OK"]
    first.command("CLUSTER", "ADDSLOTSRANGE", 0, 8191)
    second.command("CLUSTER", "ADDSLOTSRANGE", 8192, 16383)
    for (node, _), (other, bus) in itertools.combinations(zip(nodes, buses, strict=True), 2):
        node.command("CLUSTER", "MEET", other.host, other.port, bus)
    (first_id,) = first.command("CLUSTER", "MYID")
    eventually(lambda: spare.command("CLUSTER", "REPLICATE", first_id) == ["OK"])
    eventually(lambda: all("cluster_state:ok" in n.command("CLUSTER", "INFO") for n in nodes))

    flags = [*access(secrets), *PACE]
    url = f"--shared_cache=rediss+cluster://{first.address},{second.address}"
    a, b = (start.daemon(url, *flags) for _ in range(2))
    # Enough kernels that each half of the slots gets some.
    while not all(node.command("KEYS", "*entry*") for node in (first, second)):
        check_sharing(a, b, kernels=4)
    assert [node.command("KEYS", "*lease*") for node in (first, second)] == [[], []]
    assert a.stat("shared_cache_errors") == b.stat("shared_cache_errors") == 0

    for node in (first, second):
        mistaken = start.daemon(f"--shared_cache=rediss://{node.address}", *flags)
        assert mistaken.stat("shared_cache_connected") == 0
        assert "+cluster://" in mistaken.log()

    eventually(spare.has_primary)
    first.kill()
    await_connected((a, b), 0)
    assert spare.command("CLUSTER", "FAILOVER", "TAKEOVER") == ["OK"]
    check_sharing(a, b, kernels=4)

    # A daemon checks all its jobs' pins in one go, and stores again those that the tier has lost.
    pins = [a.stub.compile(sums(1), job=f"job {n}").key.hex() for n in range(8)]
    # One of them is in a slot that is being moved, so its command is redirected.
    (slot,) = second.command("CLUSTER", "KEYSLOT", f"uopd:1:entry:{pins[0]}")
    source, target = (spare, second) if int(slot) < 8192 else (second, spare)
    for node, state, peer in ((target, "IMPORTING", source), (source, "MIGRATING", target)):
        words = ("CLUSTER", "SETSLOT", slot, state, *peer.command("CLUSTER", "MYID"))
        eventually(lambda node=node, words=words: node.command(*words) == ["OK"])
    for node in (spare, second):
        node.command("FLUSHALL")
    eventually(lambda: target.command("KEYS", f"*{pins[0]}"))
    eventually(lambda: len(spare.command("KEYS", "*") + second.command("KEYS", "*")) >= len(pins))

    while not all(node.command("KEYS", "*entry*") for node in (spare, second)):
        check_sharing(a, b, kernels=4)
    a.stop()  # It would store its pins again.
    assert run("uop", "cache", "purge", "--all", f"--address={b.address}").returncode == 0
    assert [node.command("KEYS", "*entry*") for node in (spare, second)] == [[], []]
