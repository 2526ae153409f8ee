"""Keeps uopd's threads and PyTorch's from competing for the cores."""

import torch


def adopt() -> int:
    return torch.get_num_threads()
