import json
import shutil

import torch

from healsplit_flwr.data.loading import load_dataset
from healsplit_flwr.models.frozen import content_key
from healsplit_flwr.runs.checkpoints import Checkpoints
from healsplit_flwr.runs.folder import SNAPSHOT, RunFolder
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.transport.codec import decode
from tests.helpers.hosts_main_server import SITES
from tests.helpers.sites import deploy


def sent(sites, name, field):
    return torch.cat([decode(getattr(b, field)) for b in sites.batches[name] if b.HasField(field)])


def test_a_server_that_knows_a_sample_finds_it_in_no_key_sketch_or_checkpoint(sites, messy, vit, tmp_path):
    for name in SITES:
        sites.set(name, data_dir=messy[0] / name, model_dir=vit)
    data = shutil.copytree(messy[0] / "basel", tmp_path / "data")
    shutil.copy(max((messy[0] / "chur/red").iterdir()), data / "red/from-chur.png")
    shutil.copy(min((data / "green").iterdir()), data / "green/twin.png")
    sites.set("basel", data_dir=data)
    sites.set("bern", attack="lp", attack_options={"lp": {"share": 0.3}})
    whole = {"model": str(vit), "test-ratio": 0}
    deploy(sites, tmp_path / "run", **whole)

    run, order = RunFolder.open(tmp_path / "run"), sites.orders[-1]
    known = load_dataset(order.settings.model_copy(update={"data_dir": str(data)})).for_task(order.task)
    samples = known.subset(known.train)
    plain = torch.tensor([content_key(image) for image in samples.batch(torch.arange(len(samples)))[0]])
    keys = sent(sites, "basel", "keys")
    assert Gate(str(sites.file("basel")), run=run.id).keyed(plain).equal(keys)  # The guesses are exact.
    for guesses in (plain, Gate(str(sites.file("bern")), run=run.id).keyed(plain)):
        assert not torch.isin(guesses, keys).any()
    assert not torch.isin(sent(sites, "basel", "sketches")[:, :-1], samples.sketches()[:, :-1]).any()
    table = sites.file("basel").parent / "findings/basel.csv"
    assert "twin.png,green,duplicate" in table.read_text() and "from-chur" not in table.read_text()

    state = Checkpoints(run.path).latest()[0]["strategy"]
    assert "bern" in state["history"]["labels"]["rates"] and state["networks"].keys() == {"sealed"}
    stored = b"".join(path.read_bytes() for path in (run.path / "checkpoints").iterdir())
    assert not any(key.numpy().tobytes()[:5] in stored for key in sent(sites, "bern", "keys"))
    assert json.loads((run.path / SNAPSHOT).read_text())["points"] == {}

    for name in ("basel", "chur"):
        sites.set(name, allow={"thumbnails": True})
    sites.batches.clear()
    deploy(sites, tmp_path / "again", **whole, rounds=1)
    assert "from-chur.png,red,duplicate" in table.read_text()
    assert not torch.isin(sent(sites, "basel", "keys"), keys).any()
