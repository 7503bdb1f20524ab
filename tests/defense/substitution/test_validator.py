import pytest
import torch

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.substitution import validator as validator_module
from healsplit_flwr.defense.substitution.examples import Examples
from healsplit_flwr.defense.substitution.validator import Validator
from healsplit_flwr.support.seeds import generator, seeded
from tests.helpers.digits import noisy, smashed_digits, trained_model


def fitted(**settings):
    digits = smashed_digits().take(torch.arange(2000))
    zeros = torch.zeros_like(digits.labels)
    examples = Examples(digits.smashed, digits.labels, zeros, torch.arange(2000) % 8, torch.ones(2000))
    with seeded("validator"):
        validator = Validator(tuple(digits.smashed.shape[1:]), 128, 10, DefenseSettings(**settings))
    validator.fit(examples, trained_model().server, rng=generator(0))
    return validator


def test_the_student_accepts_unseen_clean_samples_and_rejects_noise_and_wrong_classes():
    validator, unseen = fitted(), smashed_digits("test")

    def accepted(smashed, labels):
        return validator.accepts(smashed, labels).float().mean()

    pure_noise = torch.randn(unseen.smashed.shape, generator=generator(1)) * unseen.smashed.std()
    assert accepted(unseen.smashed, unseen.labels) > 0.7
    assert accepted(unseen.smashed, (unseen.labels + 3) % 10) < 0.04
    assert accepted(pure_noise, unseen.labels) < 0.04
    assert accepted(noisy(unseen).smashed, unseen.labels) < 0.1


def test_each_ablation_trains_another_student_and_only_the_full_method_moves_its_weights():
    names = ["none", "no-vanilla", "no-ad", "no-distillation", "no-adversarial"]
    validators = [fitted(ablation=name, distill_steps=8) for name in names]
    assert len({float(validator.student.label.weight.detach().sum()) for validator in validators}) == 5
    weights = [validator.teacher_weights.tolist() for validator in validators]
    assert weights[1:] == [[0, 1], [1, 0], [0, 0], [0.5, 0.5]]
    assert weights[0][0] != 0.5 and sum(weights[0]) == pytest.approx(1)


def test_a_label_is_never_accepted_below_chance():
    validator = Validator((4,), 4, 2, DefenseSettings(confidence=0.2)).requires_grad_(False)
    validator.student.oddity.bias.fill_(-100)
    validator.student.label.weight.zero_()
    validator.student.label.bias.copy_(torch.tensor([0.4, 0.6]).log())
    assert validator.accepts(torch.zeros(2, 4), torch.arange(2)).tolist() == [False, True]


def test_eq_8_reaches_the_student_through_the_ad_teacher_alone(monkeypatch):
    def student(ablation):
        return fitted(ablation=ablation, distill_steps=8).student.label.weight.detach()

    before = student("no-adversarial"), student("no-ad")
    monkeypatch.setattr(
        validator_module, "influence_matrix", lambda _, __, table, *a, **k: 0 * table + 1 / table.shape[1]
    )
    assert not torch.equal(student("no-adversarial"), before[0]) and torch.equal(student("no-ad"), before[1])
