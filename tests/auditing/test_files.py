import pytest
import torch

from healsplit_flwr.auditing.files import write_site_findings
from healsplit_flwr.auditing.site_findings import SiteFindings
from healsplit_flwr.config.groups import DataSettings
from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.types import Findings


def sheet(row):
    samples = load_dataset(DataSettings()).subset(range(5))
    found = Findings(*torch.tensor([[row], [0], [0]]), torch.tensor([0.9]))
    return SiteFindings("bern", samples, samples.labels, found)


def test_a_table_that_nobody_has_touched_is_replaced(tmp_path):
    assert write_site_findings(sheet(1), tmp_path) == write_site_findings(sheet(2), tmp_path)
    assert (tmp_path / "bern.csv").read_text().splitlines()[1].startswith("2,")


@pytest.mark.parametrize(
    "edit",
    [lambda text: text.replace("corrupt", "outlier"), lambda text: text.partition("\n")[0] + "\n"],
    ids=["a cell", "a row deleted"],
)
def test_an_edited_table_is_kept_though_its_header_is_the_same(tmp_path, edit):
    path = write_site_findings(sheet(1), tmp_path)
    path.write_text(edited := edit(path.read_text()))
    assert [write_site_findings(sheet(row), tmp_path).name for row in (2, 3)] == ["bern.2.csv"] * 2
    assert path.read_text() == edited and "bern.2.csv" in (tmp_path / "bern.html").read_text()
