"""The privacy guarantee, through all of a site's code: a run's messages are replayed on neighboring data."""

import copy
import math
from contextlib import contextmanager
from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from flwr.common.serde import recorddict_to_proto
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from scipy import stats

from healsplit_flwr.data.kinds.base import Kind
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy import noise
from healsplit_flwr.site import jobs
from healsplit_flwr.site.gate import LEDGER
from healsplit_flwr.transport import messages, stream, sums
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from tests.helpers.hosts_main_server import SITES
from tests.helpers.pretrained import COLORS, blotches
from tests.helpers.rows import patients
from tests.helpers.sums import TABLE, run_on_sums  # noqa: F401

SITE = SITES[0]
ROWS = patients(40).drop(columns="site").assign(group=lambda rows: rows.index // 2).astype(str)
ODD = ["", "1,5", "1.250", "1e30", "-3", "0", "31/12/2024", "unknown", "sharp", "<0.3", "inf"]
cells = st.sampled_from(ODD) | st.integers(0, 120).map(str)
rows = st.fixed_dictionaries(
    {
        "age": cells,
        "dose": cells,
        "pain": cells,
        "label": st.sampled_from(["ill", "well", "ILL", "", "new\x01"]),
    }
)


class Replay:
    """It records what one site is asked in a run. Called with other data, it has the site answer again."""

    def __init__(self, sites, run, monkeypatch, tmp_path, **chosen):
        self.sites, self.patch, self.orders, self.requests = sites, monkeypatch, [], []
        self.files, deliver, from_bytes = (
            (tmp_path / f"data-{n}.csv" for n in count()),
            sites.deliver,
            sums.from_bytes,
        )

        def recording(grid, orders, weights):
            own = [order for order in orders if messages.read_order(order.content)[0].client == SITE]
            self.orders += copy.deepcopy(own)
            with monkeypatch.context() as patch:
                patch.setattr(sums, "from_bytes", lambda data: self.requests.append(data) or from_bytes(data))
                replies = deliver(grid, own, weights) if own else []
            return replies + deliver(grid, [order for order in orders if order not in own], weights)

        for name in SITES:  # With hardly any noise, the method takes every step that it has.
            sites.set(name, privacy={"epsilon": 1000})
        monkeypatch.setattr(sites, "deliver", recording)
        self.folder = run(**chosen)

    def __call__(self, table, epsilon=2):
        """Return each exact value with its sensitivity and mu, and all else that the site sent."""
        table.to_csv(path := next(self.files), index=False)
        self.sites.set(SITE, data_dir=path, privacy={"epsilon": epsilon})
        self.sites.file(SITE).with_name(LEDGER).unlink()
        releases, sent, requests = [], [], iter(self.requests)

        @contextmanager
        def open_call(*_, through, **__):
            answer = pb.Gradient(request=next(requests))
            yield lambda batch: sent.append(through(batch).SerializeToString(deterministic=True)) or answer

        with self.patch.context() as patch:
            patch.setattr(stream, "open_call", open_call)
            patch.setattr(
                noise, "with_noise", lambda *given: releases.append(given) or torch.zeros(given[0].shape)
            )
            patch.setattr(noise, "select", lambda weights, mu, _: releases.append((weights, 1, mu)) or [])
            for order in self.orders:
                reply = jobs.answer(order, str(self.sites.file(SITE)), jobs.job_for(order))
                sent.append(recorddict_to_proto(reply.content).SerializeToString())
        return releases, sent


def change(before, after):
    if isinstance(before, dict):
        return np.array([after.get(key, 0) - before.get(key, 0) for key in sorted({*before, *after})])
    return (after.double() - before.double()).flatten().numpy()


def require_private(without, within):
    assert without[1] == within[1], "all that is not noised is the same, to the byte"
    for (before, *terms), (after, sensitivity, mu) in zip(without[0], within[0], strict=True):
        assert terms == [sensitivity, mu]
        assert np.linalg.norm(change(before, after)) <= 1.0001 * sensitivity
    assert noise.epsilon_of(math.hypot(*(mu for *_, mu in within[0])), 1e-5) <= 2


@pytest.fixture
def replay(sites, run, monkeypatch, tmp_path):
    for seed, name in enumerate(SITES):
        table = patients(300, seed).drop(columns="site")
        table.loc[: 100 * (name == SITE), "label"] = "well"
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    return Replay(sites, run, monkeypatch, tmp_path, **TABLE)


def test_a_row_or_a_patient_moves_no_release_by_more_than_its_sensitivity(replay):
    without = replay(ROWS)
    assert len(without[0]) > 8

    @settings(max_examples=4, suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(rows, min_size=1, max_size=30), st.integers(0, len(ROWS)), st.text("abc", max_size=3))
    @example([{"age": "1e30", "dose": "1,5", "pain": "rare", "label": "ill"}] * 50, 0, "heavy")
    def check(added, place, group):
        patient = pd.DataFrame(added if group else added[:1]).assign(group=group)
        require_private(without, replay(pd.concat([ROWS[:place], patient, ROWS[place:]])))

    check()


@pytest.mark.slow
def test_a_site_with_no_usable_row_answers_like_any_other(replay):
    empty = replay(ROWS.assign(label="neither"))
    assert not any(change(exact, exact * 0).any() for exact, *_ in empty[0] if not isinstance(exact, dict))
    require_private(empty, replay(ROWS.assign(label=["ill", "ill", *["neither"] * 38])))


@pytest.mark.slow
def test_a_network_that_fails_on_samples_fails_without_any(replay, monkeypatch):
    def forward(*_):
        raise RuntimeError

    monkeypatch.setattr(Kind, "prepare", property(forward))
    for table in (ROWS, ROWS.assign(label="neither")):
        with pytest.raises(HealSplitError, match="This site has failed"):
            replay(table)


@pytest.mark.slow
def test_a_patients_photos_move_no_release_by_more_either(sites, run, monkeypatch, tmp_path, photos, vit):
    def manifest(name):
        files = sorted((photos / name).glob("*/*.png"))[::3]
        return pd.DataFrame({"path": files, "label": [file.parent.name for file in files], "group": ""})

    for name in SITES:
        manifest(name).to_csv(tmp_path / f"{name}.csv", index=False)
        sites.set(name, dataset="manifest", model_dir=vit)
    replay = Replay(
        sites, run, monkeypatch, tmp_path, dataset="manifest", classes=list(COLORS), model=str(vit)
    )
    paths = [tmp_path / f"{number}.png" for number in range(12)]
    for number, path in enumerate(paths[1:]):  # The first is missing.
        blotches((255, 0, 255), np.random.default_rng(number)).save(path)
    patient = pd.DataFrame({"path": paths, "label": ["red"] * 11 + ["violet"], "group": "ann"})
    without, within = replay(manifest(SITE)), replay(pd.concat([patient, manifest(SITE)]))
    require_private(without, within)
    assert max(np.linalg.norm(change(a[0], b[0])) for a, b in zip(without[0], within[0], strict=True)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("cut", "holds"), [(1, True), (10, False)])
def test_a_planted_row_cannot_be_told_beyond_the_epsilon(replay, cut, holds):
    """The attacker knows every other row, sees 2,000 runs with and without it, and uses the best test."""
    trials, planted = 2000, pd.DataFrame([{"age": "119", "dose": "9", "pain": "dull", "label": "well"}])
    evidence = np.zeros((2, trials))
    worlds = replay(ROWS)[0], replay(pd.concat([ROWS, planted]))[0]
    for (before, sensitivity, mu), (after, *_) in zip(*worlds, strict=True):
        if not isinstance(before, dict) and len(shift := (moved := change(before, after))[moved != 0]):
            for world in (0, 1):  # Values that the row does not move say nothing of it.
                seen = noise.with_noise(torch.tensor(world * shift).expand(trials, -1), sensitivity, cut * mu)
                evidence[world] += seen.numpy() @ shift * (mu / sensitivity) ** 2
    assert evidence[1].mean() > evidence[0].mean()
    false, true = ((own[:, None] > np.quantile(evidence[0], [0.5, 0.9, 0.99, 1])).sum(0) for own in evidence)
    # Clopper and Pearson's bounds, each wrong once in 100,000.
    most, least = (
        stats.beta.ppf(1 - 1e-5, false + 1, trials - false),
        stats.beta.ppf(1e-5, true, trials - true + 1),
    )
    assert (np.nanmax((least - 1e-5) / most) <= math.exp(2)) == holds
