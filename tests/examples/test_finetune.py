"""examples/finetune.py, with the pretrained model, which the first run downloads."""

import re

import pytest
import torch
from transformers import AutoTokenizer

import uopd.client
from examples import finetune
from tests.daemon_process import Daemon
from tests.faults.processes import eventually
from uopd.fallback import FallbackWarning

TEXT = "A café's naïve menu.\nIts second line.\n\nAnd a last one."


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(finetune.parse([]).model)


@pytest.fixture
def own_daemon(tmp_path, monkeypatch):
    """One that the backend uses, not strictly, and waits only a second for."""
    with Daemon(tmp_path / "daemon", "--local_workers=0") as daemon:
        client = daemon.client(retry_seconds=1)
        monkeypatch.setattr(uopd.client, "default", lambda: client)
        monkeypatch.setenv("UOPD_STRICT", "0")
        torch._dynamo.reset()
        yield daemon


def test_losses_follow_eagers_while_the_daemon_is_killed_and_restarted(
    own_daemon, tokenizer, tmp_path, capsys
):
    # Five sequences, of which two are held out. So every second batch has one, and another shape.
    tokens = tokenizer.encode(finetune.read_text(None, "")[:2000])[: 5 * 16 + 8]
    (tmp_path / "text").write_text(tokenizer.decode(tokens))
    arguments = [f"--text={tmp_path / 'text'}", "--batch-size=2", "--length=16", "--steps=8"]
    finetune.main([*arguments, "--backend=eager"])
    printed = capsys.readouterr()
    expected = [float(loss) for loss in re.findall(r": (\d+\.\d+)$", printed.out, re.MULTILINE)]
    assert "8/8" in printed.err and sum(expected[-3:-1]) < sum(expected[1:3]) - 1  # It has learned.

    run = finetune.Run(finetune.parse(arguments))
    assert len(run.training) == 3
    losses, steps = [run.held_out_loss()], run.steps()

    def run_steps(count):
        """Where each step's matrix products ran, forward and backward.

        Tracing counts as eager, so the first step of each shape says nothing.
        """
        places = []
        for _ in range(count):
            with torch.profiler.profile() as profile:
                losses.append(next(steps))
            ops = {event.name for event in profile.events()}
            places.append("eager" if ops & {"aten::mm", "aten::addmm"} else "compiled")
        return places

    run_steps(1)
    own_daemon.stop(kill=True)
    with pytest.warns(FallbackWarning, match=own_daemon.address):
        assert run_steps(3)[1:] == ["compiled", "eager"]
    own_daemon.start()
    eventually(lambda: own_daemon.stats()["programs_compiled"], seconds=300)
    assert run_steps(4)[2:] == ["compiled", "compiled"]
    losses.append(run.held_out_loss())
    print("uopd: ", losses, "\neager:", expected)
    assert losses == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    "saved,encoding",
    [
        (TEXT.encode(), "utf-8-sig"),
        (b"\xef\xbb\xbf" + TEXT.replace("\n", "\r\n").encode() + b"\r\n\r\n", "utf-8-sig"),
        (b"\xef\xbb\xbf" + TEXT.replace("\n", "\r").encode(), "utf-8"),
        (TEXT.encode("utf-16"), "utf-16"),
        (TEXT.encode("cp1252"), "cp1252"),
    ],
)
def test_a_text_is_the_same_however_it_was_saved(tmp_path, saved, encoding):
    (tmp_path / "text").write_bytes(saved)
    assert finetune.read_text(tmp_path / "text", encoding) == TEXT


@pytest.mark.parametrize(
    "saved,flags,message",
    [
        (None, [], "cannot read .*text: No such file"),
        (None, ["--text=."], "Is a directory"),
        (b"", [], "is empty"),
        (b"\xef\xbb\xbf \r\n", [], "is empty"),
        (TEXT.encode(), [], r"too short: it has \d+ tokens, .* take 1024"),
        (TEXT.encode("cp1252"), [], "cannot decode .* position 5.* --encoding"),
        (TEXT.encode("utf-16"), [], "cannot decode .* --encoding utf-16"),
        ("plain".encode("utf-16-le"), [], "NUL .* --encoding utf-16"),
        (TEXT.encode(), ["--encoding=hex"], "not a text encoding"),
        (TEXT.encode(), ["--output=."], "is not empty"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, saved, flags, message):
    if saved is not None:
        (tmp_path / "text").write_bytes(saved)
    with pytest.raises(SystemExit, match=message):
        finetune.main([f"--text={tmp_path / 'text'}", *flags])


def test_a_long_text_is_tokenized_only_as_far_as_the_steps_need(tokenizer):
    options = finetune.parse(["--steps=3", "--batch-size=2", "--length=64"])
    training, held_out = finetune.split("word " * 10_000_000, tokenizer, options)
    assert len(held_out) == 2 and 3 * 2 <= len(training) < 40
