import pytest

from healsplit_flwr.aggregation.rules import build_rule
from healsplit_flwr.errors import HealSplitError

LIMITS = [("trimmed-mean", 5), ("krum", 7), ("multi-krum", 7), ("bulyan", 11), ("dnc", 3)]


@pytest.mark.parametrize(("name", "fewest"), LIMITS)
def test_stated_attackers_are_refused_exactly_when_the_precondition_fails(name, fewest):
    assert build_rule(name, {"attackers": 2}, clients=fewest, attackers=0).attackers == 2
    with pytest.raises(HealSplitError, match=f"{fewest - 1} clients allow attackers = 1 at most, not 2"):
        build_rule(name, {"attackers": 2}, clients=fewest - 1, attackers=0)


@pytest.mark.parametrize(("name", "fewest"), LIMITS)
def test_default_attackers_are_capped_by_the_precondition(name, fewest):
    assert build_rule(name, {}, clients=50, attackers=2).attackers == 2
    assert build_rule(name, {}, clients=fewest - 1, attackers=2).attackers == 1


@pytest.mark.parametrize(("name", "fewest"), LIMITS)
def test_a_round_with_missing_clients_assumes_fewer_attackers(name, fewest, random_updates):
    rule = build_rule(name, {"attackers": 2}, clients=fewest, attackers=0)
    assert rule(random_updates(0, fewest), {}, 0).notes["assumed_attackers"] == 2
    assert rule(random_updates(0, fewest - 1), {}, 0).notes["assumed_attackers"] == 1


@pytest.mark.parametrize(("name", "fewest"), [("krum", 3), ("multi-krum", 3), ("bulyan", 3), ("feddmc", 2)])
def test_too_small_a_federation_is_refused(name, fewest):
    build_rule(name, {}, clients=fewest, attackers=0)
    with pytest.raises(HealSplitError, match=f"needs {fewest} or more clients"):
        build_rule(name, {}, clients=fewest - 1, attackers=0)


@pytest.mark.parametrize(
    ("name", "option", "value"),
    [
        ("krum", "attackers", -1),
        ("krum", "attackers", 1.5),
        ("krum", "attackers", True),
        ("multi-krum", "keep", 0),
        ("multi-krum", "keep", 11),
        ("sparsefed", "top-k", "many"),
        ("sparsefed", "clip-norm", 0),
        ("sparsefed", "clip-norm", float("nan")),
        ("sparsefed", "momentum", 1),
        ("dnc", "filter-factor", float("inf")),
        ("dnc", "coordinates", 0),
        ("dnc", "passes", 0),
        ("feddmc", "components", 0),
        ("feddmc", "min-cluster", 0),
        ("feddmc", "memory", -0.1),
        ("shieldfl", "step", -1),
    ],
)
def test_a_bad_option_is_refused_by_name(name, option, value):
    with pytest.raises(HealSplitError, match=f"option {option}"):
        build_rule(name, {option: value}, clients=10, attackers=2)


def test_misspellings_get_a_suggestion():
    with pytest.raises(HealSplitError, match="Did you mean 'krum'"):
        build_rule("krun", {}, clients=10, attackers=2)
    with pytest.raises(HealSplitError, match="Did you mean 'attackers'"):
        build_rule("krum", {"attacker": 1}, clients=10, attackers=2)
