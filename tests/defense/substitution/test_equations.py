import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from healsplit_flwr.defense.substitution.balance import (
    TeacherWeights,
    balance_teachers,
    distillation_loss,
)
from healsplit_flwr.defense.substitution.influence import (
    gradient_interaction,
    influence_matrix,
    label_gradients,
)


def test_gradient_interaction_worked_on_paper():
    # The loss of a sample is w . x, so a label's gradient is the sum of its samples: (1, 1), (0, 2), nothing.
    shared = torch.zeros(2, requires_grad=True)
    losses = torch.tensor([[1.0, 0.0], [0.0, 1.0], [0.0, 2.0]]) @ shared
    gradients = label_gradients(losses, torch.tensor([0, 0, 1]), 3, [shared])
    cosines = gradient_interaction(gradients, torch.tensor([[5.0, 0.0], [0.0, -1.0]]))
    root = math.sqrt(0.5)
    assert np.allclose(cosines, [[root, -root], [0, -1], [0, 0]])


@given(st.integers(0, 10_000), st.floats(0.05, 0.95))
def test_influence_matches_a_dense_solve(seed, beta):
    rng, count = np.random.default_rng(seed), 25
    weights = np.triu(rng.random((count, count)) * (rng.random((count, count)) < 0.15), 1)
    weights += weights.T
    weights[0] = weights[:, 0] = 0
    tas, cosines = rng.random(count), rng.uniform(-1, 1, (2, 4))
    first, second = np.arange(count) % 2, rng.integers(4, size=count)

    e, f = np.eye(2)[first], np.eye(4)[second]
    walk = (weights * tas) * (e @ ((1 + cosines) / 2) @ f.T)
    walk += np.diag(walk.sum(1) == 0)
    walk /= walk.sum(1, keepdims=True)
    expected = (1 - beta) * e.T @ np.linalg.solve(np.eye(count) - beta * walk, f) / e.sum(0)[:, None]

    found = influence_matrix(sparse.csr_array(weights), tas, cosines, first, second, beta=beta)
    assert np.allclose(found, expected, atol=1e-7)
    assert np.allclose(found.sum(1), 1) and (found >= 0).all()


def test_distillation_worked_on_paper():
    # At temperature 2 the teacher says (3/4, 1/4) and the student (1/2, 1/2).
    teacher, student = torch.tensor([[2 * math.log(3), 0.0]]), torch.zeros(1, 2)
    expected = 4 * (0.75 * math.log(1.5) + 0.25 * math.log(0.5))
    assert distillation_loss(student, teacher, 2.0).item() == pytest.approx(expected, rel=1e-5)


def test_teacher_weights_worked_on_paper():
    # (3 - 1) / (3 + 1) = 1/2, and sigmoid(2 ln 3 / 2) = 3/4. So mu = 0.9 * 0.5 + 0.1 * 0.75.
    once = balance_teachers(TeacherWeights(0.5, 0.5), 3.0, 1.0, momentum=0.9, scale=2 * math.log(3))
    assert once == pytest.approx((0.525, 0.475))
    twice = balance_teachers(once, 1.0, 3.0, momentum=0.9, scale=2 * math.log(3))
    assert twice == pytest.approx((0.4975, 0.5025))


@given(st.floats(0, 1e6), st.floats(0, 1e6), st.floats(0.01, 1), st.floats(0, 1e4))
def test_teacher_weights_stay_a_partition(first, second, momentum, scale):
    weights = balance_teachers(TeacherWeights(0.3, 0.7), first, second, momentum=momentum, scale=scale)
    assert sum(weights) == pytest.approx(1) and min(weights) >= 0
