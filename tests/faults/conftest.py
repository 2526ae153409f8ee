"""Fixtures that start real processes on loopback, and end them."""

import contextlib
import itertools

import pytest

from tests.faults.processes import Client, Daemon, Redis, Worker


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the fault tests at full length")


@pytest.fixture
def long(request):
    return request.config.getoption("--long", default=False)


@pytest.fixture
def start(tmp_path):
    """Has methods daemon, worker, client and redis. Each process gets a folder of its own."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def starter(kind):
            def method(*arguments, **options):
                options.setdefault("folder", tmp_path / f"{kind.__name__.lower()}{next(numbers)}")
                process = kind(*arguments, **options)
                stack.callback(process.kill)
                process.start()
                return process

            return staticmethod(method)

        class Start:
            daemon, worker, client, redis = map(starter, (Daemon, Worker, Client, Redis))

        yield Start
