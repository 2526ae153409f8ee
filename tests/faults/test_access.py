"""TLS, tokens and roles."""

import signal
import subprocess

import grpc
import pytest

from tests.faults.graphs import check_sums_in
from tests.faults.processes import eventually, run, status_field
from tests.faults.rpc import Session, Stub, fails
from uopd import SettingsError
from uopd.client import Client
from uopd.settings import Settings

TOKENS = {role: f"{role}-0123456789abcdef" for role in ("client", "worker", "admin")}
TOKEN = TOKENS["admin"]


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """A folder of NAME.crt and NAME.key."""
    folder = tmp_path_factory.mktemp("pki")

    def issue(name, subject, signed=True):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.crt"]
        names = ["-subj", subject, "-addext", "subjectAltName=IP:127.0.0.1"]
        signer = ["-CA", "ca.crt", "-CAkey", "ca.key"] if signed else []
        command = ["openssl", "req", "-x509", *key, *files, *names, *signer]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    issue("ca", "/CN=authority", signed=False)
    issue("stranger", "/OU=admin/CN=stranger", signed=False)
    issue("lookalike", "/CN=x,OU=admin")
    for name in ("daemon", *TOKENS):
        issue(name, f"/OU={name}/CN={name}")
    return folder


def identity(pki, name):
    return f"--tls_cert={pki}/{name}.crt", f"--tls_key={pki}/{name}.key"


def connect(daemon, pki, name=None, token=None):
    files = ["ca.crt", *([f"{name}.key", f"{name}.crt"] if name else [])]
    credentials = grpc.ssl_channel_credentials(*((pki / file).read_bytes() for file in files))
    return Stub(
        daemon.address, credentials, [("authorization", f"Bearer {token}")] if token else []
    )


def check_roles(client, worker, admin):
    for stub in (client, admin):
        check_sums_in(Session(stub), 1)
        with fails("PERMISSION_DENIED", "worker role"):
            attach = stub.channel.stream_stream("/uopd.v1.WorkerPool/AttachWorker")
            list(attach(iter([]), metadata=stub.metadata))
    with fails("PERMISSION_DENIED", "client role"):
        worker.call("Compile")
    archive = admin.export()
    for stub in (client, worker):
        with fails("PERMISSION_DENIED", "admin role"):
            stub.import_archive(archive)
        with fails("PERMISSION_DENIED", "admin role"):
            stub.export()
        with fails("PERMISSION_DENIED", "admin role"):
            stub.call("Purge", all=True)


def test_tokens_give_roles_and_can_be_replaced_without_a_restart(start, pki, tmp_path):
    tokens, own = tmp_path / "tokens", tmp_path / "own"
    lines = ["# As Notepad saves it.", *(f"{role}\t{token} " for role, token in TOKENS.items())]
    tokens.write_text("\r\n".join(lines), encoding="utf-8-sig")
    daemon = start.daemon(*identity(pki, "daemon"), f"--token_file={tokens}", "--local_workers=1")
    client, worker, admin = (connect(daemon, pki, token=token) for token in TOKENS.values())
    check_roles(client, worker, admin)
    assert connect(daemon, pki).health()
    for token in (None, TOKENS["admin"][:-1]):
        with fails("UNAUTHENTICATED"):
            connect(daemon, pki, token=token).call("Ping")
    with fails("UNAVAILABLE"):
        daemon.stub.call("Ping")  # In plain text.

    flags = (f"--tls_ca={pki}/ca.crt", f"--token_file={own}")
    own.write_text(TOKENS["client"])
    refused = start.worker(daemon, *flags)
    assert refused.wait() == 1
    assert "needs the worker role" in refused.log()
    own.write_text(TOKENS["worker"] + "\n")
    start.worker(daemon, *flags)
    eventually(lambda: admin.stats()["workers"] == 2)

    tokens.write_text(TOKENS["admin"])
    daemon.send(signal.SIGHUP)
    eventually(lambda: "keeping the old tokens" in daemon.log())
    client.call("Ping")
    tokens.write_text(f"admin {TOKENS['admin']}")
    daemon.send(signal.SIGHUP)
    eventually(lambda: client.begin("Ping").code().name == "UNAUTHENTICATED")
    admin.call("Ping")
    assert "0123456789" not in daemon.log() + refused.log()


def test_certificates_give_roles(start, pki):
    daemon = start.daemon(*identity(pki, "daemon"), f"--tls_client_ca={pki}/ca.crt")
    client, worker, admin = (connect(daemon, pki, role) for role in TOKENS)
    start.worker(daemon, f"--tls_ca={pki}/ca.crt", *identity(pki, "worker"))
    eventually(lambda: admin.stats()["workers"])
    check_roles(client, worker, admin)
    with fails("PERMISSION_DENIED"):
        connect(daemon, pki, "lookalike").export()
    for name in (None, "stranger"):
        with fails("UNAVAILABLE"):
            connect(daemon, pki, name).call("Ping")


def test_unusable_credentials_stop_the_start_and_are_not_quoted(pki, tmp_path):
    (tmp_path / "wide").write_text(f"admin {TOKENS['admin']}", encoding="utf-32")
    (tmp_path / "short").write_text("admin 0123456789")
    for cause, *flags in [
        ("not UTF-8 or UTF-16", f"--token_file={tmp_path}/wide"),
        ("at least 16", f"--token_file={tmp_path}/short"),
        ("No such file", f"--token_file={tmp_path}/missing"),
        ("is not the key of", identity(pki, "daemon")[0], identity(pki, "client")[1]),
        ("holds no certificate", f"--tls_cert={pki}/daemon.key", identity(pki, "daemon")[1]),
        ("--insecure", "--listen=0.0.0.0:0", *identity(pki, "daemon")),
    ]:
        result = run("uopd", "--listen=127.0.0.1:0", f"--cache_dir={tmp_path}/cache", *flags)
        assert result.returncode in (1, 2)
        assert cause in result.stderr
        assert "0123456789" not in result.stderr


@pytest.fixture
def tokens(tmp_path):
    """A daemon's flag for a file in which one token has every role."""
    (tmp_path / "tokens").write_text(f"admin {TOKEN}\nworker {TOKEN}\n")
    return f"--token_file={tmp_path / 'tokens'}"


def test_every_program_reads_a_token_file_alike(start, pki, tokens, tmp_path):
    daemon = start.daemon(*identity(pki, "daemon"), tokens)
    file, ca = tmp_path / "token", f"{pki}/ca.crt"
    flags = f"--token_file={file}", f"--tls_ca={ca}"
    settings = Settings(addresses=(daemon.address,), token_file=str(file), tls_ca=ca)
    for text, encoding in [
        (TOKEN, "ascii"),
        (f"\n \t{TOKEN} \r\n\r\n", "ascii"),
        (f"{TOKEN}\r", "utf-8-sig"),
        (f"{TOKEN}\r\n", "utf-16"),
        (f"{TOKEN}\n", "utf-16-le"),
        (f"\ufeff{TOKEN}\n", "utf-16-be"),
    ]:
        file.write_bytes(text.encode(encoding))
        assert Client(settings).stats()
        assert run("uop", "ping", f"--address={daemon.address}", *flags).returncode == 0
        worker = start.worker(daemon, *flags)
        eventually(lambda worker=worker: "attached to" in worker.log())
        worker.kill()

    for text, cause in [
        ("", "is empty"),
        ("\ufeff \r\n", "is empty"),
        (f"{TOKEN}\n{TOKEN}\n", "one token"),
        (f"{TOKEN[:9]}\r{TOKEN[9:]}", "one token"),
        (f"admin {TOKEN}", "one token"),
        (f"{TOKEN}\u00a0", "one token"),
        (TOKEN * 200_000, "too large"),
    ]:
        file.write_bytes(text.encode())
        with pytest.raises(SettingsError, match=cause):
            Client(settings).stats()
        assert cause in run("uop", "ping", f"--address={daemon.address}", *flags).stderr
        assert cause in run("uopd-worker", f"--daemon={daemon.address}", *flags).stderr


def test_a_token_goes_without_tls_only_over_a_unix_socket(start, tokens, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s")
    (folder / "token").write_text(TOKEN)
    flag = f"--token_file={folder}/token"
    tcp, unix = start.daemon(tokens), start.daemon(tokens, address=f"unix:{folder}/s")
    with pytest.raises(SettingsError, match="plain text"):
        Client(Settings(addresses=(tcp.address,), token_file=f"{folder}/token"))
    assert "plain text" in run("uop", "ping", f"--address={tcp.address}", flag).stderr
    assert "plain text" in run("uopd-worker", f"--daemon={tcp.address}", flag).stderr
    assert Client(Settings(addresses=(unix.address,), token_file=f"{folder}/token")).stats()
    assert run("uop", "ping", f"--address={unix.address}", flag).returncode == 0


def test_a_request_without_credentials_is_not_buffered(start, tokens):
    daemon = start.daemon(tokens, "--health_listen=127.0.0.1:0")
    request = bytes(96 << 20)
    before = int(status_field(daemon.pid, "VmHWM"))
    for stub in (daemon.stub, Stub(daemon.announced("health"))):
        for path in (
            "uopd.v1.Daemon/Ping",
            "uopd.v1.Daemon/Compile",
            "uopd.v1.Daemon/OpenSession",
            "uopd.v1.CacheAdmin/Import",
            "grpc.health.v1.Health/Watch",
            "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        ):
            with fails("UNAUTHENTICATED" if stub is daemon.stub else "UNIMPLEMENTED"):
                stub.channel.unary_unary(f"/{path}")(request, 60)
        assert stub.channel.unary_unary("/grpc.health.v1.Health/Check")(request, 60) == b"\x08\x01"
    # Each call leaves behind what was in flight when it was refused, but never a whole request.
    assert int(status_field(daemon.pid, "VmHWM")) - before < 85 << 10  # In KiB.


@pytest.mark.parametrize("credential", ["token", "certificate"])
def test_a_trace_goes_back_only_to_the_identity_that_stored_it(start, pki, tmp_path, credential):
    (tmp_path / "tokens").write_text("".join(f"{role} {x}\n" for role, x in TOKENS.items()))
    flag = (
        f"--token_file={tmp_path}/tokens"
        if credential == "token"
        else f"--tls_client_ca={pki}/ca.crt"
    )
    daemon, key = start.daemon(*identity(pki, "daemon"), flag), bytes(32)

    def caller(name):
        if credential == "token":
            return connect(daemon, pki, token=TOKENS[name])
        return connect(daemon, pki, name)

    first, again, other = map(caller, ("client", "client", "admin"))
    first.call("PutTrace", key=key, trace=b"mine")
    assert next(other.call("ClaimTrace", key=key)).claimed
    other.call("PutTrace", key=key, trace=b"theirs")
    assert next(again.call("ClaimTrace", key=key)).trace == b"mine"
