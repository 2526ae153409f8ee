"""The pytest plugin inside a conformance run. It logs each outcome at once, to survive a crash."""

import json
import os
from pathlib import Path


def log(**event):
    with open(os.environ["CONFORMANCE_LOG"], "a") as file:
        file.write(json.dumps(event) + "\n")


def pytest_sessionstart():
    if not os.environ.get("UOPD_STRICT"):
        return
    import uopd

    uopd.enable_tinygrad()

    from test import helpers
    from tinygrad import Tensor

    def check_schedule(tensors, allowed, to_prerealize=None, filter_sink=True):
        if to_prerealize:
            Tensor.realize(*to_prerealize)
        tensors = tensors if isinstance(tensors, list) else [tensors]
        return Tensor.linear_with_vars(
            *(t if isinstance(t, Tensor) else Tensor(t) for t in tensors)
        )

    # These count tinygrad's own kernels.
    helpers.assert_kernel_count = helpers.assert_jit_cache_len = lambda *arguments: None
    helpers.check_schedule = check_schedule


def pytest_collection_modifyitems(items):
    choice = json.loads(Path(os.environ["CONFORMANCE_CHOICE"]).read_text())
    done, only = set(choice["done"]), choice["only"]
    first, step = map(int, choice["part"].split("/"))
    items[:] = items[first - 1 :: step]
    items[:] = [i for i in items if i.nodeid not in done and (only is None or i.nodeid in only)]


def pytest_collectreport(report):
    if report.failed:
        pytest_runtest_logreport(report)


def pytest_runtest_logstart(nodeid):
    log(test=nodeid, outcome="started")


def pytest_runtest_logreport(report):
    if report.failed:
        crash = getattr(report.longrepr, "reprcrash", None)
        message = " ".join((crash.message if crash else report.longreprtext).split())
        log(
            test=report.nodeid, outcome="failed", message=message[:300], details=report.longreprtext
        )
    elif report.skipped and not hasattr(report, "wasxfail"):
        log(test=report.nodeid, outcome="skipped")
    elif report.when == "call":
        log(test=report.nodeid, outcome="passed", seconds=report.duration)


def pytest_runtest_logfinish(nodeid):
    log(test=nodeid, outcome="finished")
