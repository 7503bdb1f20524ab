import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch import nn

from healsplit_flwr.auditing import underreporting
from healsplit_flwr.auditing.underreporting import find_shortfalls
from healsplit_flwr.report.terminal import show_summary
from healsplit_flwr.report.writing import write_report
from healsplit_flwr.types import Record
from tests.helpers.local import run_locally


def site(rng, *, size=3300, level=-4.2, shift=0.0, hides=0.0):
    """About 100 positives, which the features tell with an AUC of 0.8."""
    features = rng.normal(size=(size, 6)) + shift * np.eye(6)[0]
    labels = rng.random(size) < 1 / (1 + np.exp(-features[:, :3] @ [0.8, 0.7, -0.6] - level))
    positives = rng.permutation(np.flatnonzero(labels))
    labels[positives[: round(hides * len(positives))]] = False
    return Record(torch.tensor(features).float(), torch.tensor(labels).long())


def shortfalls(*records, classes=2):
    named = dict(zip("abcdefghij", records, strict=False))
    usable = {name: torch.ones(len(record), dtype=torch.bool) for name, record in named.items()}
    return find_shortfalls(named, usable, nn.Identity(), classes, deep=False, seed=0)


def test_a_site_that_hides_60_of_100_positives_is_named_and_no_other():
    named = 0
    for rng in map(np.random.default_rng, range(10)):
        hider, *honest = site(rng, hides=0.6), site(rng), site(rng), site(rng)
        for found in shortfalls(hider, *honest):
            assert found[:3] == ("a", 1, hider.labels.sum()) and 75 < found.expected < 125
            named += 1
        assert not shortfalls(site(rng), *honest)
    assert named >= 8


def test_two_such_sites_do_not_cover_for_each_other():
    rng = np.random.default_rng(0)
    records = [site(rng, hides=0.7 * (number < 2)) for number in range(7)]
    assert [found.site for found in shortfalls(*records)] == ["a", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_a_site_with_healthier_patients_is_not_named(seed):
    rng = np.random.default_rng(seed)
    healthier, *others = site(rng, shift=-1.5), site(rng), site(rng), site(rng)
    assert healthier.labels.sum() < 0.5 * others[0].labels.sum()
    assert not shortfalls(healthier, *others)


def test_a_site_that_merely_holds_few_positives_is_told_from_one_that_hides_them():
    rng = np.random.default_rng(0)
    whole, *others = (site(rng, level=-1) for _ in range(4))
    chosen = (whole.labels == 1) & (torch.arange(len(whole)) % 5 < 3)
    assert not shortfalls(whole.take(~chosen), *others)
    assert [found.site for found in shortfalls(Record(whole.smashed, whole.labels * ~chosen), *others)] == [
        "a"
    ]


def test_nobody_is_named_among_sites_that_all_differ():
    rng = np.random.default_rng(0)
    assert not shortfalls(*(site(rng, level=level) for level in (-5.2, -4.4, -3.8, -3.2)))


def test_one_of_many_clear_classes_is_named_also_from_a_draw(monkeypatch):
    monkeypatch.setattr(underreporting, "MOST_VALUES", 4 * 400 * 45)
    labels = torch.arange(600) % 5
    noise = torch.randn(4, 600, 5, generator=torch.Generator().manual_seed(0))
    records = [Record(9 * torch.eye(5)[labels] + own, labels) for own in noise]
    records[2] = Record(records[2].smashed, labels.masked_fill((labels == 3) & (torch.arange(600) < 360), 0))
    (found,) = shortfalls(*records, classes=5)
    assert (found.site, found.label, found.samples) == ("c", 3, 401) and 65 < found.expected < 95


def test_degenerate_sites_name_nobody():
    rng = np.random.default_rng(0)
    blank = Record(torch.zeros(3, 6), torch.zeros(3, dtype=torch.int64))
    assert not shortfalls(blank, blank, blank, classes=3)
    assert not shortfalls(site(rng, hides=1), site(rng))


def test_the_calibration_is_logistic_regression():
    record = site(np.random.default_rng(0))
    lead = record.smashed[:, :1] + record.smashed[:, 1:2]
    expected = LogisticRegression(C=1e9, tol=1e-8).fit(lead, record.labels).predict_proba(lead)[:, 1:]
    found = underreporting._calibrated(lead, record.labels[:, None].float())
    assert found.numpy() == pytest.approx(expected, abs=1e-3)


def test_a_run_names_the_attacker_in_the_summary_the_terminal_and_the_report(control, tmp_path, capsys):
    record = site(np.random.default_rng(0), size=2400, level=-1)
    pd.DataFrame(record.smashed.numpy()).add_prefix("x").assign(label=record.labels).to_csv(
        tmp_path / "rows.csv", index=False
    )
    settings = {"dataset": "table", "data-dir": str(tmp_path / "rows.csv"), "clients": 4, "rounds": 1}
    hiding = {
        "attack": "lp-targeted",
        "attack-options": {"lp-targeted": {"source": 1, "target": 0, "share": 0.6}},
    }
    run = run_locally(control, tmp_path / "run", settings | hiding | {"findings": "withhold"})
    (found,), (attacker,) = run.summary()["findings"]["underreporting"], run.summary()["clients"]["attackers"]
    assert (found["site"], found["class"]) == (attacker, "1") and found["reported"] < found["expected"] / 2
    show_summary(run)
    assert f"{attacker} may under-report '1'" in capsys.readouterr().err
    assert f"{attacker} may under-report" in write_report(run.path).read_text()
