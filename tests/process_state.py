"""Resets what a process inherits, so that no test depends on how the suite was started."""

import os
import signal
import sys

# Settings of uopd, tinygrad, PyTorch, gRPC and Python that change what a test's processes do.
_SETTINGS = (
    "UOPD_",
    "TORCHDYNAMO_",
    "TORCH_COMPILE_",
    "TORCH_LOGS",
    "GRPC_TRACE",
    "GRPC_VERBOSITY",
)
_NAMES = {"DEV", "DEBUG", "JIT", "BEAM", "VIZ", "PROFILE", "DEFAULT_FLOAT", "PYTHONWARNINGS"}
# These are meant for the tests themselves, and for the build.
_KEPT = ("UOPD_TEST_", "UOPD_BAZEL")


def reset():
    """Call it on the main thread, before any other thread or process is started."""
    _reset_signals()
    _reset_standard_input()
    os.umask(0o022)
    for name in list(os.environ):
        if (name in _NAMES or name.startswith(_SETTINGS)) and not name.startswith(_KEPT):
            del os.environ[name]


def _reset_signals():
    """A shell starts a background job with SIGINT and SIGQUIT ignored, and children inherit that."""
    # A child starts with the default action for a signal that has a handler. So a handler that does
    # nothing lets the suite outlive its terminal under nohup, and still spares the children.
    actions = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: lambda *_: None}
    # Python ignores these two in every process, and `subprocess` restores them.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, actions.get(number, signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _reset_standard_input():
    """Children get an empty one. A debugger in this process keeps the terminal."""
    if sys.stdin is sys.__stdin__ and os.isatty(0):
        sys.stdin = os.fdopen(os.dup(0))
    if (empty := os.open(os.devnull, os.O_RDONLY)) != 0:
        os.dup2(empty, 0)
        os.close(empty)
    os.set_inheritable(0, True)
