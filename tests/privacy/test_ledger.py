import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy import ledger, noise
from healsplit_flwr.privacy.ledger import OverBudget, open_account


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger"


def release(path, run="a", step="1", share=0.5, value=0.0, **allowance):
    with open_account(path, run, Allowance(**allowance), 100) as account:
        return account.release(step, {"sum": (torch.full((5,), value), 1.0, share)})["sum"]


def test_a_step_is_answered_once_whatever_is_asked_later(path):
    first = release(path)
    assert torch.equal(first, release(path, share=0.3, value=1000.0))
    assert not torch.equal(first, release(path, step="2"))
    assert torch.equal(first, release(path)), "also once the budget is spent"


@pytest.mark.parametrize("share", [0.51, -1, 0, float("nan"), float("inf")])
def test_a_run_gets_no_more_than_its_epsilon(path, share):
    release(path)
    with pytest.raises(OverBudget):
        release(path, step="2", share=share, epsilon=100)  # An owner's later change is for later runs.
    release(path, step="2")
    with open_account(path, "a", Allowance(), 100) as account:
        assert 7.999 < account.terms.spent_epsilon <= 8


def test_five_runs_are_allowed_and_each_of_them_can_be_resumed(path):
    for run in "abcde":
        release(path, run, epsilon=2)
    with pytest.raises(OverBudget, match="total epsilon of 10"):
        release(path, "f", epsilon=2)
    assert [ledger.lacking_total(path, run, Allowance(epsilon=2)) for run in "af"] == [None, 12]
    release(path, "a", "2", epsilon=2)
    release(path, "f", epsilon=2, total_epsilon=12)
    assert ledger.charged(path) == [2] * 6


def test_askers_at_the_same_time_share_one_budget(path):
    def granted(step):
        try:
            return release(path, step=str(step), share=0.3) is not None
        except OverBudget:
            return False

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(granted, range(8))) == 3


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("killed_in", ["pack", "unpack"])
def test_a_killed_site_has_either_released_nothing_or_paid_for_it(path, killed_in):
    if not (child := os.fork()):  # `pack` runs before the charge is on disk, and `unpack` after.
        setattr(ledger, killed_in, lambda _: os.kill(os.getpid(), signal.SIGKILL))
        try:
            release(path)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    with open_account(path, "a", Allowance(), 100) as account:
        assert account.terms.spent == (0.5 if killed_in == "unpack" else 0)
    assert ledger.charged(path) == [8]


def test_a_large_site_gets_a_smaller_delta_and_tells_no_exact_size():
    def terms(size):
        with open_account(None, "", Allowance(), size) as account:
            return account.terms

    assert [terms(size).delta for size in (0, 50_000, 300_000, 2_000_000)] == [1e-5, 1e-5, 1e-6, 1e-7]
    assert terms(300_000).mu < terms(300).mu < noise.mu_of(8, 1e-5)
    assert len({terms(1000).size for _ in range(10)}) > 3


def test_a_damaged_ledger_releases_nothing(path):
    path.write_bytes(b"no database" * 100)
    with pytest.raises(HealSplitError, match="nothing is released"):
        release(path)
