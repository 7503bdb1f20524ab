import torch

from healsplit_flwr.defense.history import History
from healsplit_flwr.defense.labels.soft_labels import SoftLabels
from healsplit_flwr.main_server.sealing import Seal
from healsplit_flwr.support.state import pack, unpack


def test_only_the_same_secret_opens_what_concerns_samples_and_the_rest_outlives_it():
    history, keys = History(), torch.tensor([0x1122334455667788, 5])
    history.rounds, history.trust = 3, {"bern": 0.5}
    opinions = torch.tensor([[0.1, 1.0, 0.9, 0], [0.1, 0.0, 0.9, 0]])
    history.labels.soft_labels["bern"] = SoftLabels.of(keys, torch.tensor([0, 1]), opinions)
    plain = history.state_dict()
    stored = pack(Seal("one").close(plain, history=True))
    assert keys[0].numpy().tobytes() in pack(plain) and keys[0].numpy().tobytes() not in stored

    assert pack(Seal("one").open(unpack(stored), {})) == pack(plain)
    assert Seal("one").open(plain, {}) is plain  # As an earlier release stored it.
    (other := History()).load_state_dict(Seal("two").open(unpack(stored), other.state_dict()))
    assert (other.rounds, other.trust, other.labels.soft_labels) == (3, {"bern": 0.5}, {})
