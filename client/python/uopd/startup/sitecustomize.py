"""Enables uopd in each Python process under `python -m uopd`, which puts this folder on the path."""

import importlib.machinery
import importlib.util
import os
import sys


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    # The environment's own sitecustomize, which this one hides, still runs.
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    if importlib.util.find_spec("uopd"):  # A subprocess may be some other Python.
        import uopd

        uopd.enable_tinygrad()


_start()
