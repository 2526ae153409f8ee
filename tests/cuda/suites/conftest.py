import pytest

from tests.cuda import cuda_api


@pytest.fixture
def context():
    with cuda_api.context():
        yield
