"""Tensor.shard, with each shard on a device of its own."""

from tests.daemon_process import Daemon

# Few kernels, since PoCL builds each for each device.
LEAST_SQUARES = """
    import numpy as np
    from tinygrad import Tensor
    from tests.e2e.sharded_training import check_copies_are_apart
    devices, random = ("CPU:0", "CPU:1"), np.random.default_rng(0)
    x, w = random.random((8, 3), np.float32), random.random((3, 2), np.float32)
    batch, weight = Tensor(x).shard(devices, axis=0).realize(), Tensor(w).shard(devices).realize()
    for _ in range(3):
        weight.assign(weight - 0.01 * (batch @ weight).square().sum().gradient(weight)[0]).realize()
        w = w - 0.02 * x.T @ (x @ w)
    np.testing.assert_allclose(weight.numpy(), w, rtol=1e-5, atol=1e-6)
    check_copies_are_apart(weight)
"""


def test_three_cpu_devices_give_the_losses_of_one(daemon, run_program):
    code = "from tests.e2e.sharded_training import main; main(3)"
    run_program(code, daemon.environment(UOPD_DEVICE="cpu:0..2"))


def test_two_opencl_devices_of_a_worker_train_together(tmp_path, run_program):
    with Daemon(tmp_path, "--local_workers=0") as daemon:
        environment = daemon.environment(
            UOPD_DEVICE="opencl", UOPD_EXECUTE="worker", POCL_DEVICES="pthread pthread"
        )
        flags = ["--device=opencl:0,opencl:1", f"--binary_cache={tmp_path}/built"]
        with daemon.worker(*flags, environment=environment):
            run_program(LEAST_SQUARES, environment)
