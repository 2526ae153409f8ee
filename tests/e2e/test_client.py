"""The client's errors, retries and credentials, with no framework."""

import contextlib
import os
import socket
import subprocess
import threading

import numpy as np
import pytest

from tests.daemon_process import Daemon
from tests.e2e.graphs import check_doubling, doubling
from uopd import GraphError, SettingsError, UnavailableError, UopdError, settings
from uopd.client import Client
from uopd.graph import GraphBuilder
from uopd.settings import Settings
from uopd.v1.graph_pb2 import INT64


@pytest.fixture
def dead_address():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"


def test_a_malformed_graph_names_the_node(daemon):
    client, graph = daemon.client(), doubling(4)
    graph.nodes[2].src[0] = 99
    with pytest.raises(GraphError, match="node 2"):
        client.compile(graph)
    check_doubling(client, 4)


def test_a_buffer_of_the_wrong_size_is_not_touched(daemon):
    x, result = np.ones(4, np.float32), np.zeros(3, np.float32)
    with pytest.raises(GraphError, match="buffer 0 has 12 bytes"):
        daemon.client().compile(doubling(4)).run([result.ctypes.data, x.ctypes.data], [12, 16])
    assert not result.any()


@pytest.mark.parametrize("value", [0, 11, 2**64 + 5])
def test_a_variable_out_of_bounds_is_refused(daemon, value):
    build, result = GraphBuilder(), np.zeros(1, np.int64)
    graph = build.build(
        build.assign(build.parameter(INT64, (1,)), build.cast(build.variable(1, 10), INT64))
    )
    call = daemon.client().compile(graph).bind([result.ctypes.data], [8])
    call.run([7])
    with pytest.raises(GraphError, match=str(value)):
        call.run([value])
    assert result == 7


def test_no_daemon_names_the_address(dead_address):
    with pytest.raises(UnavailableError, match=dead_address):
        Client(Settings(addresses=(dead_address,), first_retry_seconds=0.1)).stats()


def test_the_next_address_takes_over(daemon, own_daemon, dead_address):
    client = Client(Settings(addresses=(dead_address, own_daemon.address, daemon.address)))
    check_doubling(client, 5)
    assert own_daemon.stats()["programs_compiled"] == 1
    own_daemon.stop(kill=True)
    check_doubling(client, 6)


def test_a_dns_name_is_an_address(daemon):
    port = daemon.address.rpartition(":")[2]
    check_doubling(Client(Settings(addresses=(f"dns:///localhost:{port}",))), 4)


def test_a_compile_waits_out_a_restart(own_daemon):
    client = own_daemon.client()
    check_doubling(client, 5)
    own_daemon.stop(kill=True)
    restart = threading.Timer(0.3, own_daemon.start)
    restart.start()
    try:
        check_doubling(client, 6)
    finally:
        restart.join()


@pytest.fixture(scope="module")
def secure_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secure")

    def certify(name, subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", *key, *files, "-subj", subject, *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ("-CA", "ca.pem", "-CAkey", "ca.key")
    certify("ca", "/CN=authority")
    certify("stranger", "/CN=stranger")
    certify("daemon", "/CN=daemon", *signed, "-addext", "subjectAltName=DNS:daemon.test")
    certify("client", "/OU=client/CN=client", *signed)
    (folder / "tokens").write_text("client 0123456789abcdef0123456789abcdef\n")

    @contextlib.contextmanager
    def start(flag):
        tls = (f"--tls_cert={folder}/daemon.pem", f"--tls_key={folder}/daemon.key")
        with Daemon(folder, *tls, flag.format(folder), "--local_workers=0") as running:

            def client(**files):
                paths = {k: str(folder / v) for k, v in ({"tls_ca": "ca.pem"} | files).items()}
                return running.client(tls_server_name="daemon.test", first_retry_seconds=0, **paths)

            yield folder, client

    return start


def test_tls_and_tokens(secure_daemon):
    with secure_daemon("--token_file={}/tokens") as (folder, client):
        token = b"0123456789abcdef0123456789abcdef"
        for saved in (token, token + b"\n", b"\xef\xbb\xbf" + token + b"\r\n"):
            (folder / "token").write_bytes(saved)
            check_doubling(client(token_file="token"), 4)
        with pytest.raises(UnavailableError, match="(?i)certificate"):
            client(token_file="token", tls_ca="stranger.pem").stats()
        with pytest.raises(UopdError, match="UNAUTHENTICATED"):
            client().stats()
        (folder / "token").write_text("not-the-token")
        with pytest.raises(UopdError, match="UNAUTHENTICATED") as refusal:
            client(token_file="token").stats()
        assert "not-the-token" not in str(refusal.value)
        with pytest.raises(SettingsError, match="UOPD_TOKEN_FILE"):
            client(token_file="missing").stats()


def test_mutual_tls(secure_daemon):
    with secure_daemon("--tls_client_ca={}/ca.pem") as (_, client):
        check_doubling(client(tls_cert="client.pem", tls_key="client.key"), 4)
        with pytest.raises(UopdError):
            client(tls_cert="stranger.pem", tls_key="stranger.key").stats()


@pytest.mark.parametrize(
    "name,value",
    [
        ("UOPD_EXECUTE", "remote"),
        ("UOPD_DEVICE", "tpu"),
        ("UOPD_STRICT", "maybe"),
        ("UOPD_THREADS", "1.5"),
        ("UOPD_RETRY_SECONDS", "nan"),
        ("UOPD_TLS_CERT", os.devnull),
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(SettingsError, match=name):
        settings.parse({name: value})
