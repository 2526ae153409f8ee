"""The jobs that try_on_old_glibc.sh runs inside its root file system."""

import os
import re
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from urllib.request import urlopen

TORCH_JOB = """
import copy, torch
torch.manual_seed(0)
eager = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.GELU(), torch.nn.Linear(32, 3))
compiled = torch.compile(copy.deepcopy(eager), backend="uopd")
x, y = torch.randn(16, 8), torch.randint(3, (16,))
def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    return loss
ours, theirs = train(compiled), train(eager)
torch.testing.assert_close(ours, theirs)
print(f"PyTorch {torch.__version__}: loss {ours:.6f}, and {theirs:.6f} in eager")
"""


def run(*command: str, **variables: str) -> str:
    print("$", *[f"{name}={value}" for name, value in variables.items()], *command, flush=True)
    environment = {**os.environ, "UOPD_STRICT": "1", **variables}
    output = subprocess.check_output(command, env=environment, text=True, timeout=900)
    print(output, end="", flush=True)
    return output


def train_with_tinygrad(**variables: str) -> None:
    output = run("python", "-m", "uopd", "train.py", **variables)
    accuracy = re.search(r"accuracy ([\d.]+)%", output)
    assert accuracy and float(accuracy[1]) > 95


def use_the_archive() -> None:
    """A daemon and a separate worker from the archive serve `uop` and the wheel's client."""
    flags = ["--listen=127.0.0.1:0", "--metrics_listen=127.0.0.1:0", "--local_workers=0"]
    command = ["/opt/uopd/bin/uopd", "--cache_dir=/root/cache", *flags]
    daemon = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert daemon.stdout
    address, metrics = (daemon.stdout.readline().split()[-1] for _ in range(2))
    worker = subprocess.Popen(["/opt/uopd/bin/uopd-worker", f"--daemon={address}", "--name=old"])
    while "old" not in run("/opt/uopd/bin/uop", "workers", UOPD_ADDRESS=address):
        assert worker.poll() is None
        time.sleep(0.5)
    run("/opt/uopd/bin/uop", "run", "add.json", "--random", UOPD_ADDRESS=address)
    train_with_tinygrad(UOPD_ADDRESS=address, UOPD_EXECUTE="worker")
    with urlopen(f"http://{metrics}/metrics") as page:
        assert re.search(rb'uopd_phase_seconds_count{phase="execute"} [1-9]', page.read())
    for process in (worker, daemon):
        process.terminate()
        assert process.wait(timeout=120) == 0


def main() -> None:
    assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"
    pip = ["python", "-m", "pip", "install", "--quiet", "--root-user-action=ignore", "--no-compile"]
    run(*pip, "--no-index", "--find-links=/wheels", "uopd[tinygrad]")
    train_with_tinygrad()  # Through the wheel's own per-user daemon.
    use_the_archive()
    if "--torch" in sys.argv:
        Path(sysconfig.get_path("purelib"), "venv.pth").write_text("/venv\n")
        Path("torch_job.py").write_text(TORCH_JOB)
        run("python", "torch_job.py")
    print("Every job ran on glibc 2.28.")


if __name__ == "__main__":
    main()
