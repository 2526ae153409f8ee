"""The six jobs, small and at odd sizes, against numpy and tinygrad's own back end."""

import json

import numpy as np
import pytest

from tests.bench.jobs import SIZES, Job
from tests.bench.reference import disagreement
from tests.bench.tinygrad_jobs import Step
from tests.e2e.record_results import MODELS, RECORDED, STEPS

pytestmark = pytest.mark.usefixtures("through_uopd")


def results_of(job, arrays):
    step, results = Step(job, arrays), []
    for _ in range(STEPS):
        step()
        results.append(step.result())
    return results


@pytest.mark.parametrize("name", MODELS)
def test_model_agrees_with_tinygrad(name):
    job = Job(name, SIZES["small"][name])
    expected = json.loads(RECORDED.read_text())[name]
    assert disagreement(results_of(job, job.arrays()), expected, job.trains) is None


@pytest.mark.parametrize("m,n,k", [(1, 1, 1), (67, 131, 93), (5, 700, 1), (301, 3, 1100)])
def test_matmul_agrees_with_numpy(m, n, k):
    job = Job("matmul", {"m": m, "n": n, "k": k})
    arrays = job.arrays()
    expected = arrays["x"].astype(np.float64) @ arrays["weight"]
    assert disagreement(results_of(job, arrays), [expected] * STEPS) is None


@pytest.mark.parametrize("rows,columns", [(1, 2), (37, 101), (515, 1003)])
def test_softmax_agrees_with_numpy(rows, columns):
    job = Job("softmax", {"rows": rows, "columns": columns})
    arrays = job.arrays()
    powers = np.exp(arrays["x"].astype(np.float64))
    expected = powers / powers.sum(1, keepdims=True)
    assert disagreement(results_of(job, arrays), [expected] * STEPS) is None


def test_losses_that_stand_still_do_not_agree():
    for name in ("mlp_train", "gpt_train", "resnet_train"):
        losses = json.loads(RECORDED.read_text())[name]
        assert disagreement([losses[0]] * STEPS, losses, losses=True)
