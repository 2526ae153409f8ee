"""Reads a client's token and TLS files, by the rules of the C++ programs (host/secret_file.h)."""

from __future__ import annotations

import re

import grpc

from uopd.errors import SettingsError
from uopd.settings import Settings

_MAX_BYTES = 4 << 20


def metadata(settings: Settings) -> tuple[tuple[str, str], ...]:
    """What each call carries."""
    if (token := _read("UOPD_TOKEN_FILE", settings.token_file)) is None:
        return ()
    if not re.fullmatch(b"[!-~]+", token):
        raise SettingsError(
            f"UOPD_TOKEN_FILE, {settings.token_file}, must hold one token, in ASCII, and nothing else"
        )
    return (("authorization", f"Bearer {token.decode()}"),)


def check_token_is_protected(settings: Settings) -> None:
    exposed = [address for address in settings.addresses if not address.startswith("unix:")]
    if settings.token_file and not settings.uses_tls and exposed:
        raise SettingsError(
            f"UOPD_TOKEN_FILE would go to {exposed[0]} in plain text; set UOPD_TLS_CA"
        )


def tls(settings: Settings) -> grpc.ChannelCredentials:
    return grpc.ssl_channel_credentials(
        root_certificates=_read("UOPD_TLS_CA", settings.tls_ca),
        private_key=_read("UOPD_TLS_KEY", settings.tls_key),
        certificate_chain=_read("UOPD_TLS_CERT", settings.tls_cert),
    )


def _read(variable: str, path: str) -> bytes | None:
    """The text as UTF-8 with LF line ends, less a byte order mark and surrounding white space."""
    if not path:
        return None
    try:
        with open(path, "rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {variable}, {path}: {error.strerror}") from None
    if len(data) > _MAX_BYTES:
        raise SettingsError(f"{variable}, {path}, is too large")
    # Without a mark, UTF-16 shows in the zero byte of its first character.
    if data.startswith((b"\xfe\xff", b"\0")):
        data = data.decode("utf-16-be", "replace").encode()
    elif data.startswith(b"\xff\xfe") or data[1:2] == b"\0":
        data = data.decode("utf-16-le", "replace").encode()
    if not (text := b"\n".join(data.removeprefix(b"\xef\xbb\xbf").strip().splitlines())):
        raise SettingsError(f"{variable}, {path}, is empty")
    return text
