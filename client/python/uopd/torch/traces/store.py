"""Has one process of a cluster make an entry, while the others wait for it."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Callable
from typing import TypeVar

import torch

import uopd
from uopd.torch.options import current_options

T = TypeVar("T")

log = logging.getLogger("uopd.traces")

_ENTRIES_PER_KEY = 8
# The wait for another process's entry is several times what making one takes. That process may hang,
# or be stopped in a debugger, and a job's collectives time out after ten minutes.
_LEAST_PATIENCE_SECONDS, _PATIENCE_SECONDS_PER_NODE = 60.0, 0.25


class Uncacheable(Exception):
    """Something that a result may depend on cannot go into its key, or the result has no bytes."""


class Unsuitable(Exception):
    """An entry is sound, but was made for sizes of another kind than this call's."""


def is_enabled() -> bool:
    return current_options().cache_traces and not torch.compiler.config.force_disable_caches


def find(key: bytes) -> bytes:
    """An entry, or nothing. No process waits for this one to make it."""
    with uopd.default_client().claim_trace(key, _LEAST_PATIENCE_SECONDS) as stored:
        return stored or b""


def put(key: bytes, data: bytes) -> bool:
    return uopd.default_client().put_trace(key, data)


def find_or_make(
    key: bytes,
    nodes: int,
    load: Callable[[bytes], T],
    make: Callable[[], T],
    dump: Callable[[T], bytes],
) -> T:
    """`nodes` is the size of the graph. `load` may raise Unsuitable, and `dump` Uncacheable.

    If there is nothing to store, an empty entry tells the others to make their own at once. They
    would otherwise take turns. The first of them that has bytes replaces it.
    """
    client = uopd.default_client()
    patience = _LEAST_PATIENCE_SECONDS + _PATIENCE_SECONDS_PER_NODE * nodes
    for number in range(_ENTRIES_PER_KEY):
        name = hashlib.sha256(key + bytes([number])).digest()
        with client.claim_trace(name, patience) as stored:
            try:
                if stored:
                    return load(stored)
            except Unsuitable:
                continue
            except Exception:
                log.warning("uopd: replacing a trace that cannot be loaded", exc_info=True)
            data = b""
            try:
                made = make()
                try:
                    data = dump(made)
                except Uncacheable as cause:
                    log.info("not cached: %s", cause)
                return made
            finally:
                if data != stored and not put(name, data) and data:
                    put(name, b"")  # It may have been too large.
    return make()
