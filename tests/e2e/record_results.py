"""Records what tinygrad's own CPU back end gives for the small model jobs, which takes minutes.

Usage: python -m tests.e2e.record_results
"""

import json
import tempfile
from pathlib import Path

from tests.bench.contestant import Contestant, peer_environment
from tests.bench.jobs import SIZES, Job

RECORDED = Path(__file__).with_name("tinygrad_results.json")
MODELS = ("mlp_train", "gpt_train", "resnet_infer", "resnet_train")
STEPS = 4


def main():
    results = {}
    with tempfile.TemporaryDirectory() as caches:
        for name in MODELS:
            job = Job(name, SIZES["small"][name])
            with Contestant("tinygrad", job, peer_environment(caches)) as tinygrad:
                results[name] = [tinygrad.step()[1].tolist() for _ in range(STEPS)]
    RECORDED.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
