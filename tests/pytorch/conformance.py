"""Compares the PyTorch backend with eager, strictly. Exits with 1 on an unexplained mismatch."""

import argparse
import os
import sys
import tempfile
import warnings

from tests.daemon_process import Daemon
from uopd.user_daemon import nvrtc_variables

PARTS = ("ops", "architectures", "models")


def parse():
    parser = argparse.ArgumentParser("./dev conformance", description=__doc__)
    add = parser.add_argument
    add("--pytorch", nargs="?", choices=PARTS, help="only one part")
    add("names", nargs="*", help="OpInfo's names for ops, architectures or models; by default all")
    add("--samples", type=int, default=0, help="at most so many of each op; by default all")
    add("--dtypes", default="float32,int64,bool", help="of the samples")
    add("--no-gradients", dest="gradients", action="store_false", help="for the samples")
    add("--device", default="cpu", choices=("cpu", "cuda"), help="of samples and architectures")
    add("--dynamic", action="store_true", help="symbolic sizes, on tensors that end at a fence")
    add("--part", default="1/1", metavar="I/N", help="every Nth op or architecture, from the Ith")
    return parser.parse_args()


def main():
    options = parse()
    warnings.simplefilter("ignore")
    passed = True
    os.environ |= nvrtc_variables()
    with tempfile.TemporaryDirectory() as folder, Daemon(folder) as daemon:
        os.environ |= {"UOPD_ADDRESS": daemon.address, "UOPD_STRICT": "1"}
        # Each of these takes many seconds to import.
        if options.pytorch in (None, "ops"):
            from tests.pytorch import opinfo

            passed &= opinfo.run(options)
        if options.pytorch in (None, "architectures"):
            from tests.pytorch import architectures

            passed &= architectures.run(options)
        if options.pytorch in (None, "models"):
            from tests.pytorch import pretrained

            passed &= pretrained.run(options.names)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
