"""The uop command, against real daemons."""

import json
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format, text_format
from numpy.lib import format as npy

from tests.daemon_process import Daemon
from uopd.graph import GraphBuilder
from uopd.user_daemon import find_program
from uopd.v1 import graph_pb2 as pb

ROOT = Path(__file__).parents[2]
GRAPHS = ROOT / "examples/graphs"
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_a_new_folder(daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def uop(*words, status=0):
    """What it prints: its errors if it is to fail."""
    command = [find_program("uop"), *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def uop_json(*words):
    return json.loads(uop(*words, "--json"))


def doubling(dtype=pb.FLOAT32):
    """Saves, as double.pb, a graph that takes a tensor like CUBE."""
    g = GraphBuilder()
    out, x = (g.parameter(dtype, CUBE.shape) for _ in range(2))
    graph = g.build(g.assign(out, g.elementwise(pb.Node.ADD, x, x)))
    Path("double.pb").write_bytes(graph.SerializeToString())
    return graph


@pytest.mark.parametrize("where", ["local", "worker"])
def test_runs_the_example_matmul(daemon, where):
    daemon.wait_for_worker()
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((256, 512), (512, 128)))
    np.save("a.npy", a), np.save("b.npy", b)
    before = uop_json("stats")["executions"]
    uop(
        "run", GRAPHS / "matmul.textproto", "2=b.npy", "a.npy", "--output=c.npy", "--execute", where
    )
    np.testing.assert_array_equal(np.load("c.npy"), a @ b, strict=True)
    assert uop_json("stats")["executions"] - before == (where == "worker")


def test_variables_are_given_by_name_and_checked():
    np.save("x.npy", np.arange(1000, dtype=np.float32))
    run = ("run", GRAPHS / "sum_first_n.textproto", "x.npy")
    assert uop(*run, "--var=n=101") == "0: float32 (1,) 5050\n"
    assert "give --var=n=VALUE, from 1 to 1000" in uop(*run, status=1)
    assert "outside its bounds" in uop(*run, "--var=n=1001", status=1)
    assert "no variable m" in uop(*run, "--var=m=1", status=1)


def test_a_profile_counts_the_products_work():
    lines = uop("run", GRAPHS / "matmul.textproto", "--random", "--profile").splitlines()
    total = dict(zip(lines[0].split(), lines[-1].split(), strict=False))
    assert lines[-1].endswith("total") and float(total["%"]) == 100
    # Both figures are rounded, the rate to a tenth.
    rate = 2 * 256 * 512 * 128 / float(total["ms"]) / 1e6
    assert float(total["GFLOP/s"]) == pytest.approx(rate, rel=0.05, abs=0.1)


SAVED_AS = {
    "with a BOM": lambda text: text.encode("utf-8-sig"),
    "with CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "with CR": lambda text: text.replace("\n", "\r").encode(),
    "with no final newline": lambda text: text.rstrip().encode(),
    "after an empty line": lambda text: b"\n" + text.encode(),
    "as UTF-16": lambda text: text.encode("utf-16"),
    "as big-endian UTF-16": lambda text: text.encode("utf-16-be"),
    "as UTF-16 after an empty line": lambda text: f"\n{text}".encode("utf-16-le"),
}


def test_every_way_of_saving_a_graph_gives_one_key():
    graph = doubling()
    forms = {
        "text": f"# é\n{text_format.MessageToString(graph)}",
        "json": json_format.MessageToJson(graph),
    }
    for form, text in forms.items():
        for way, save in SAVED_AS.items():
            Path(f"{form} {way}").write_bytes(save(text))
    compiled = uop_json("compile", *Path().iterdir())
    assert len(compiled) == 17 and len({each["key"] for each in compiled}) == 1


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "the file is empty"),
        (b"\n", "holds no nodes"),
        (b"nodes {\n  op: ADDD\n}", "line 3"),
        (b'{"nodes": [{"opp": 1}]}', "opp"),
        (b'{"nodes": [\n  {"op": NaN}]}', '"nodes": [ {"op": NaN'),
        (b"\n\x09\x08\x0a", "cut short"),
        (b"\x93NUMPY\x01\x00", "a .npy tensor"),
        (b"nodes { op: CONST int_value: 1 } nodes { op: ADD src: [0, 5] }", "node 1"),
    ],
)
def test_a_bad_graph_is_named_with_its_cause(contents, cause):
    Path("bad").write_bytes(contents)
    error = uop("compile", "bad", status=1)
    assert "bad: " in error and cause in error


@pytest.mark.parametrize(
    "words",
    [
        ("run", GRAPHS / "sum_first_n.textproto", "nothing", "--var=n=1"),
        ("viz", "nothing", "-o", "page.html"),
        ("cache", "import", "nothing"),
        ("ping", "--tls_ca=nothing"),
    ],
)
def test_an_empty_file_is_called_empty(words):
    Path("nothing").touch()
    assert "nothing: the file is empty" in uop(*words, status=1)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_every_form_of_npy_gives_one_result(version, order, dtype):
    doubling()
    with open("x.npy", "wb") as file:
        npy.write_array(file, CUBE.astype(dtype, order), version)
    uop("run", "double.pb", "x.npy", "--output=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), 2 * CUBE, strict=True)


@pytest.mark.parametrize("name", ["int8", "uint16", "int64", "float16", "float64"])
def test_element_types_are_read_saved_and_printed(name):
    doubling(getattr(pb, name.upper()))
    x = (CUBE - (0 if name.startswith("u") else 5)).astype(name)
    np.save("x.npy", x)
    uop("run", "double.pb", "x.npy", "--output=y.npy")
    np.testing.assert_array_equal(np.load("y.npy"), x + x, strict=True)
    printed = " ".join(str(int(each)) for each in (x + x).flat)
    assert uop("run", "double.pb", "x.npy") == f"0: {name} (2, 3, 4) {printed}\n"


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (
            lambda f: np.save(f, CUBE.astype("f8")),
            "holds float64 (2, 3, 4), but parameter 1 is float32",
        ),
        (lambda f: np.save(f, CUBE[:1]), "holds float32 (1, 3, 4)"),
        (lambda f: np.save(f, CUBE.T), "holds float32 (4, 3, 2)"),
        (lambda f: np.save(f, CUBE.astype("c8")), "type 'c8'"),
        (lambda f: np.save(f, CUBE.astype(object)), "type 'O'"),
        (lambda f: np.save(f, np.zeros(24, "f4,f4")), "records"),
        (lambda f: np.savez(f, CUBE), ".npz"),
        (lambda f: np.savetxt(f, CUBE[0]), "not a .npy file"),
        (lambda f: (np.save(f, CUBE), f.truncate(f.tell() - 1)), "95 bytes of data"),
        (lambda f: (np.save(f, CUBE), f.truncate(30)), "cut short"),
    ],
)
def test_a_wrong_tensor_is_named_and_the_output_is_kept(save, cause):
    doubling()
    with open("x.npy", "wb") as file:
        save(file)
    Path("y.npy").write_text("earlier")
    error = uop("run", "double.pb", "x.npy", "--output=y.npy", status=1)
    assert "x.npy" in error and cause in error
    assert Path("y.npy").read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("frobnicate", 2, "not a command"),
        ("stats --jsno", 2, "--jsno is not one of its flags"),
        ("stats --address", 2, "needs a value"),
        ("cache show", 2, "expected uop cache show KEY"),
        ("cache purge", 1, "either keys or --all"),
        ("stats --address=nowhere", 1, "is not HOST:PORT"),
        ("stats --address=unix:none", 1, "no daemon serves at unix:none"),
        pytest.param(f"stats --address=unix:{'x' * 108}", 1, "too long", id="long socket"),
        ("compile missing.pb", 1, "missing.pb: No such file"),
        ("compile double.pb --target=z80", 1, "x86-64-v3"),
        ("run double.pb", 1, "parameter 1 is float32 (2, 3, 4) and has no input"),
        ("run double.pb a.npy b.npy", 1, "b.npy: one input too many"),
        ("run double.pb 0=a.npy", 1, "parameter 0 is not an input"),
        ("run double.pb --random --threads=-1", 1, "--threads is '-1'"),
        ("run double.pb --random --output=no/y.npy", 1, "no/y.npy: No such file"),
    ],
)
def test_mistakes_are_explained(words, status, cause):
    doubling()
    assert cause in uop(*words.split(), status=status)


def test_compiles_for_other_machines_whose_code_this_one_refuses():
    doubling()
    compiled = uop_json("compile", "double.pb", "--target=x86-64,aarch64")
    assert [each["target"] for each in compiled] == ["x86-64", "aarch64"]
    foreign = "aarch64" if platform.machine() == "x86_64" else "x86-64"
    assert "FAILED_PRECONDITION" in uop(
        "run", "double.pb", "--random", "--target", foreign, status=1
    )


def test_compile_reports_the_work_and_the_memory():
    g = GraphBuilder()
    out, x = g.parameter(pb.FLOAT32, (1, 64)), g.parameter(pb.FLOAT32, (32, 64))
    squares = g.contiguous(g.elementwise(pb.Node.MUL, x, x))
    graph = g.build(g.assign(out, g.reduce(pb.Node.ADD, squares, [0])))
    Path("norms.pb").write_bytes(graph.SerializeToString())
    (report,) = uop_json("compile", "norms.pb")
    rows, matrix = report["by_kernel"], 4 * 32 * 64
    assert (report["launches"], report["kernels"], report["peak_bytes"]) == (2, 2, matrix)
    assert [row["bytes_accessed"] for row in rows] == [2 * matrix, matrix + 4 * 64]
    assert (report["bytes_accessed"], report["flops"]) == (3 * matrix + 4 * 64, 2 * 32 * 64)
    assert all(row["name"] in uop("compile", "norms.pb") for row in rows)


def test_lists_the_worker(daemon):
    daemon.wait_for_worker()
    (worker,) = uop_json("workers")
    assert (
        worker["device"] == "cpu"
        and Path(f"/proc/{worker['pid']}/exe").resolve().name == "uopd-worker"
    )


def test_a_cache_is_inspected_exported_imported_and_purged(tmp_path):
    graph = GRAPHS / "add.json"
    with Daemon(tmp_path / "first") as first, Daemon(tmp_path / "second") as second:
        here, there = f"--address={first.address}", f"--address={second.address}"
        key = uop_json(here, "compile", graph)[0]["key"]
        listed = {each["kind"]: each["key"] for each in uop_json(here, "cache", "list")}
        shown = uop_json(here, "cache", "show", key[:12])
        assert listed == {"program": key, "kernel": shown["kernels"][0]["key"]}
        assert [each["access"] for each in shown["parameters"]] == ["write", "read", "read"]
        assert uop(here, "cache", "verify") == "2 checked, 0 damaged\n"

        uop(here, "cache", "export", "archive")
        Path("short").write_bytes(Path("archive").read_bytes()[:40])
        assert "INVALID_ARGUMENT" in uop(there, "cache", "import", "short", status=1)
        assert uop(there, "cache", "import", "archive") == "2 imported, 0 already present\n"
        assert uop_json(there, "compile", graph)[0]["key"] == key
        assert second.stats()["programs_compiled"] == 0

        assert uop(there, "cache", "purge", key[:12]) == "1 removed\n"
        assert uop(there, "cache", "purge", "--all") == "1 removed\n"
        assert uop_json(there, "cache", "list") == []


def test_the_deployments_secrets_give_tls_and_roles(tmp_path):
    subprocess.run([ROOT / "deploy/make_secrets.sh", "s", "uopd.test"], check=True)
    flags = "--tls_cert=s/tls.crt", "--tls_key=s/tls.key", "--token_file=s/tokens"
    Path("saved.token").write_bytes(
        Path("s/client.token").read_text().replace("\n", "\r\n").encode("utf-16")
    )
    with Daemon(tmp_path / "daemon", *flags) as secured:
        plain = f"--address={secured.address}"
        tls = plain, "--tls_ca=s/ca.crt", "--tls_server_name=uopd.test"
        uop("ping", *tls, "--token_file=saved.token")
        assert uop_json("cache", "list", *tls, "--token_file=s/admin.token") == []
        assert "PERMISSION_DENIED" in uop(
            "cache", "list", *tls, "--token_file=saved.token", status=1
        )
        assert "UNAUTHENTICATED" in uop("ping", *tls, status=1)
        assert "UNAVAILABLE" in uop("ping", plain, status=1)
        assert "UNAVAILABLE" in uop("ping", *tls, "--tls_server_name=another.test", status=1)


def test_source_prints_each_kernel_without_a_daemon_or_a_device(monkeypatch):
    monkeypatch.setenv("UOPD_ADDRESS", "unix:/nonexistent")
    exact = uop("source", GRAPHS / "matmul.textproto", "--target=sm_90")
    assert exact.startswith("// Kernel 1 of ") and "__global__" in exact and "mma" not in exact
    assert "mma" in uop("source", GRAPHS / "matmul.textproto", "--target=sm_90", "--tf32")
    assert "ret" in uop("source", GRAPHS / "matmul.textproto")
    assert "missing.pb" in uop("source", "missing.pb", status=1)
