"""The UOPD_* environment variables. Nothing else in the package reads them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from uopd.errors import SettingsError

_ORDINALS = r"(?::\d+(?:\.\.\d+)?)?"
_DEVICES = re.compile(rf"(cpu|opencl|cuda){_ORDINALS}(?:,\1{_ORDINALS})*")


@dataclass(frozen=True)
class Settings:
    """docs/tinygrad.md gives the variable for each."""

    addresses: tuple[str, ...] = ()  # Equivalent daemons. None means the per-user one.
    token_file: str = ""
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    tls_server_name: str = ""
    trusted_users: tuple[str, ...] = ()  # Other users whose daemon may be used; or "any".
    # How long a call that is safe to repeat keeps trying: until a daemon has first answered, from
    # then on, and while a daemon neither answers nor refuses, as when it is stopped.
    first_retry_seconds: float = 10.0
    retry_seconds: float = 30.0
    silence_seconds: float = 10.0

    on_worker: bool = False
    device: str = "cpu"  # The kind.
    devices: str = ""  # Which of that kind a local run uses, such as "cuda:0..3". Empty: the first.
    target: str = ""  # Empty means the best that the device runs.
    job: str = ""  # Processes with the same one get the same code, whatever is tuned meanwhile.
    tf32: bool = False
    threads: int = 0  # For local runs; 0 means every available CPU.
    strict: bool = False
    dump_graphs: str = ""  # A folder for a copy of each graph that is sent.

    @property
    def uses_tls(self) -> bool:
        return bool(self.tls_ca or self.tls_cert or self.tls_server_name)

    def target_like(self, best: str) -> str:
        """`target` applies only to its own kind of device, as one process may use several kinds."""

        def kind(target: str) -> str:
            is_cuda = target.startswith(("sm_", "compute_"))
            return "cuda" if is_cuda else "opencl" if target.startswith("opencl") else "cpu"

        if not self.target or kind(self.target) != kind(best):
            return best
        # The driver decides which NVRTC may compile, whatever the architecture.
        if best.endswith("-cuda12"):
            return self.target.removesuffix("-cuda12") + "-cuda12"
        return self.target


def current() -> Settings:
    return parse(os.environ)


def parse(environment: Mapping[str, str]) -> Settings:
    def text(name: str) -> str:
        return environment.get(f"UOPD_{name}", "").strip()

    def choice(name: str, choices: Sequence[str]) -> str:
        if (value := text(name).lower()) and value not in choices:
            raise SettingsError(f"UOPD_{name} is {text(name)!r}; use one of {', '.join(choices)}")
        return value

    def items(name: str) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, text(name).split(","))))

    def flag(name: str) -> bool:
        return choice(name, ("1", "true", "0", "false")) in ("1", "true")

    def number(name: str, kind: type[float], default: float) -> float:
        try:
            if 0 <= (value := kind(text(name) or default)) < math.inf:
                return value
        except ValueError:
            pass
        whole = "whole " if kind is int else ""
        raise SettingsError(f"UOPD_{name} is {text(name)!r}; use a {whole}number, 0 or more")

    devices = text("DEVICE").lower().replace(" ", "") or "cpu"
    if not (listed := _DEVICES.fullmatch(devices)):
        raise SettingsError(
            f"UOPD_DEVICE is {text('DEVICE')!r}; use one of cpu, opencl, cuda, "
            "or several of one kind as in cuda:0,cuda:2 or cuda:0..3"
        )
    execute = choice("EXECUTE", ("local", "worker"))
    if bool(text("TLS_CERT")) != bool(text("TLS_KEY")):
        raise SettingsError("UOPD_TLS_CERT and UOPD_TLS_KEY must be set together")
    return Settings(
        addresses=items("ADDRESS"),
        token_file=text("TOKEN_FILE"),
        tls_ca=text("TLS_CA"),
        tls_cert=text("TLS_CERT"),
        tls_key=text("TLS_KEY"),
        tls_server_name=text("TLS_SERVER_NAME"),
        trusted_users=items("TRUST_USER"),
        first_retry_seconds=number("RETRY_SECONDS", float, Settings.first_retry_seconds),
        retry_seconds=number("RETRY_SECONDS", float, Settings.retry_seconds),
        silence_seconds=number("RETRY_SECONDS", float, Settings.silence_seconds),
        on_worker=execute == "worker",
        device=listed[1],
        devices="" if devices == listed[1] else devices,
        target=text("TARGET"),
        threads=int(number("THREADS", int, 0)),
        job=text("JOB"),
        tf32=flag("TF32"),
        strict=flag("STRICT"),
        dump_graphs=text("DUMP_GRAPHS"),
    )
