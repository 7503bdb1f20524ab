"""The defense on plain tensors: five clients send three classes, and one shifts its labels."""

import torch

from healsplit_flwr.defense import Defense
from healsplit_flwr.types import Record

torch.manual_seed(0)
centers, labels = 3 * torch.randn(3, 16), torch.arange(90) % 3
records = {name: Record(centers[labels] + torch.randn(90, 16), labels) for name in "abcde"}
records["e"] = Record(records["e"].smashed, (labels + 1) % 3)

healing = Defense(classes=3).heal(records, server_half=torch.nn.Linear(16, 3))
for name, verdict in healing.verdicts.items():
    print(name, verdict.outcome, verdict.reason)
print(len(healing.records["e"]), "samples to train on in place of e's")
