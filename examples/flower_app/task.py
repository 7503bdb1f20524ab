"""The model and the data: scikit-learn's 8x8 digits, which need no download."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn

CLIENTS = 5


def halves(channels: int, size: int, classes: int) -> tuple[nn.Module, nn.Module]:
    client = nn.Sequential(nn.Conv2d(channels, 4, 3, padding=1), nn.BatchNorm2d(4))
    server = nn.Sequential(nn.Flatten(), nn.Linear(4 * size * size, 64), nn.ReLU(), nn.Linear(64, classes))
    return client, server


def load_part(part: int) -> tuple[Tensor, Tensor]:
    """Each client has a part, and the last is the test set."""
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 8 - 1
    return images[part :: CLIENTS + 1], torch.tensor(digits.target)[part :: CLIENTS + 1]
