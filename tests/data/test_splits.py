import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from healsplit_flwr.data.splits import hold_out, hold_out_by_key, number_groups


@pytest.mark.parametrize("hold", [hold_out, hold_out_by_key])
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 15)), min_size=1), st.floats(0, 0.99))
def test_no_sample_is_lost_no_group_divided_and_no_class_taken_whole(hold, samples, ratio):
    labels, groups = np.array(samples).T
    rest, held = hold(np.arange(len(labels)), labels, groups, ratio, 0)
    assert sorted([*rest, *held]) == list(range(len(labels)))
    assert not set(groups[rest]) & set(groups[held])
    assert set(labels[rest]) == set(labels)


def test_each_class_gives_its_share():
    labels, rows = np.repeat([0, 1, 2], [100, 10, 50]), np.arange(160)
    assert np.bincount(labels[hold_out(rows, labels, rows, 0.2, 0)[1]]).tolist() == [20, 2, 10]


@pytest.mark.parametrize("seed", range(20))
def test_by_key_a_class_gives_between_half_and_twice_its_share(seed):
    labels, rows = np.repeat([0, 1, 2], [500, 5, 10]), np.arange(515)
    large, *small = np.bincount(labels[hold_out_by_key(rows, labels, rows, 0.2, seed)[1]])
    assert 70 < large < 130 and 1 <= small[0] <= 2 and 1 <= small[1] <= 4


@pytest.mark.parametrize("seed", range(5))
def test_by_key_a_few_large_groups_still_leave_one_to_test_on(seed):
    rows = np.arange(120)
    assert len(hold_out_by_key(rows, rows // 40, rows // 20, 0.2, seed)[1]) == 20


def test_samples_without_a_group_are_not_one_group():
    assert number_groups(["a", "", "a", ""], 4).tolist() == [0, 1, 0, 3]


def test_the_seed_moves_the_validation_split_and_never_the_test_split(tmp_path, paint, load):
    for number in range(50):
        paint(f"{number % 2}/{number}.png")
    first, again, other = (
        load("folder", tmp_path, seed=seed, clients=n) for seed, n in [(0, 1), (0, 2), (1, 1)]
    )
    assert first.validation.tolist() == again.validation.tolist() != other.validation.tolist()
    assert first.test.tolist() == other.test.tolist()
