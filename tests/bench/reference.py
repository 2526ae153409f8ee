"""What each job should give, and whether another framework's results agree with that."""

import hashlib
import importlib.metadata
import os
import tempfile
from pathlib import Path

import numpy as np

from tests.bench.contestant import Contestant, peer_environment

# Under TinyJit, the third step is the first that is replayed.
CHECKED_STEPS = 3


def expected(job):
    """PyTorch eager's first results, which are kept so that later runs need not import it."""
    sources = [Path(__file__).with_name(name).read_text() for name in ("jobs.py", "torch_jobs.py")]
    versions = [importlib.metadata.version(name) for name in ("torch", "numpy")]
    key = hashlib.sha256(repr((job, sources, versions, CHECKED_STEPS)).encode()).hexdigest()
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uopd-bench"
    if not (kept := folder / f"{key[:24]}.npy").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            with Contestant("eager", job, peer_environment(scratch)) as eager:
                np.save(f"{scratch}/new.npy", [eager.step()[1] for _ in range(CHECKED_STEPS)])
            os.replace(f"{scratch}/new.npy", kept)
    return np.load(kept)


def disagreement(results, reference, losses=False, has_bfloat16=False):
    """None if they agree, else a description."""
    results, reference = np.asarray(results), np.asarray(reference)
    if results.shape != reference.shape:
        return f"shape {results.shape} should be {reference.shape}"
    if losses:
        # Adam magnifies the rounding of tiny gradients, but only within its update's effect.
        rounding = 2e-3 if has_bfloat16 else 2e-5
        allowed = rounding * np.abs(reference) + 0.02 * np.abs(reference - reference[0])
    else:
        allowed = 1e-4 * (np.abs(reference) + np.abs(reference).mean())
    wrong = ~(np.abs(results - reference) <= allowed)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} values: {results[wrong][:3]} for {reference[wrong][:3]}"
