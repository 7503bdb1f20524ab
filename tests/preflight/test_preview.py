import pytest

from healsplit_flwr.config import load_settings
from healsplit_flwr.preflight.preview import preview
from healsplit_flwr.preflight.preview_words import tell
from healsplit_flwr.site.gate import LEDGER, NOISED
from tests.helpers.hosts_main_server import SITES
from tests.helpers.pretrained import COLORS
from tests.helpers.sums import run_on_sums  # noqa: F401


def test_a_preview_of_sums_charges_nothing_and_bounds_what_the_run_then_sends(run, sites, photos, vit):
    for name in SITES:
        sites.set(
            name,
            dataset=None,
            data_dir=photos / name,
            model_dir=vit,
            privacy={"epsilon": 30, "total-epsilon": 40},
        )
    chosen, file = {"dataset": "folder", "classes": list(COLORS), "model": str(vit)}, sites.file("bern")
    told = preview(file, load_settings(chosen))
    assert "would have spent 30 of its total of 40" in " ".join(tell(told, file.parent))
    assert not sites.log("bern") and not file.with_name(LEDGER).exists()

    run(**chosen)
    lines = sites.log("bern")
    to_main_server = [line["bytes"] for line in lines if line["to"] == "main server"]
    assert [sum(sizes.values()) for sizes in to_main_server] == [b.ByteSize() for b in sites.batches["bern"]]
    assert sum(sizes.get(NOISED, 0) for sizes in to_main_server) == pytest.approx(
        0.9 * told.bytes[NOISED], abs=0.1 * told.bytes[NOISED]
    )
    assert sum(sum(line["bytes"].values()) for line in lines if line["to"] == "coordinator") < 4000
    assert [each.line for each in preview(file, load_settings(chosen)).refusals] == [
        "privacy.total-epsilon = 60"
    ]
