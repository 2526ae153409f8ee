"""What the stand-ins for cuBLASLt and cuDNN have been asked to compute."""

import collections
import importlib.util
from pathlib import Path

# The folder of NVIDIA's packages that PyTorch brings; None if this PyTorch has none.
NVIDIA = next(
    (
        Path(folder)
        for folder in getattr(importlib.util.find_spec("nvidia"), "submodule_search_locations", ())
        if Path(folder, "cudnn").exists() and Path(folder, "cu13").exists()
    ),
    None,
)


class CallLog:
    """The file that CUDA_EMULATOR_LIBRARY_CALLS names."""

    def __init__(self, path):
        self.path = path

    def take(self):
        """How often the device has run each call since the last time. A new plan's check counts too."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        self.path.unlink(missing_ok=True)
        return collections.Counter(lines)
