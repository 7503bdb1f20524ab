import torch
from torch.nn import functional

from healsplit_flwr.defense.labels.error_model import fit_errors
from healsplit_flwr.defense.labels.held_out import judge_held_out


def test_a_clean_test_set_beside_dirty_training_data_is_left_alone():
    rng = torch.Generator().manual_seed(0)
    truth, sites = torch.randint(5, (3000,), generator=rng), torch.arange(3000) % 3
    votes = 2.5 * functional.one_hot(truth) + torch.randn(3000, 5, generator=rng)
    wrong = (torch.rand(3000, generator=rng) < 0.35) & (torch.arange(3000) < 2300)
    labels = (truth + wrong * torch.randint(1, 5, (3000,), generator=rng)) % 5
    model = fit_errors(votes[:2000], labels[:2000], sites[:2000], 3)
    rest, tested = (votes[2000:], labels[2000:], sites[2000:]), torch.arange(1000) >= 300

    inherited, named = (
        p.argmax(1) != rest[1] for p in (model.judge(*rest), judge_held_out(model, *rest, tested))
    )
    assert inherited[tested].sum() > 15 and not named[tested].any()
    assert named[~tested].equal(inherited[~tested]) and named[wrong[2000:]].float().mean() > 0.7
