import io
import re

import pytest
from PIL import Image
from rich.console import Console

from healsplit_flwr.config.settings import Settings
from healsplit_flwr.preflight.check import show_check

MODEL = """
from torch import nn

def fitting(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 5)), nn.Linear(5, classes)

def unfitting(classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 5)), nn.Linear(6, classes)
"""
CLINICS = [("cat", "north")] * 6 + [("dog", "north")] * 2 + [("cat", "south")] * 4


def report(**options):
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    accepted = show_check(Settings(**options), console)
    return accepted, console.file.getvalue()


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def check(tmp_path):
    """Check a manifest of (label, site) pairs, all for training, with a cut of five values."""

    def call(samples=CLINICS, missing=0, function="fitting", **options):
        for number in range(len(samples) - missing):
            Image.new("L", (2, 2)).save(tmp_path / f"{number}.png")
        lines = [f"{number}.png,{label},{site}" for number, (label, site) in enumerate(samples)]
        (tmp_path / "list.csv").write_text("\n".join(["path,label,site", *lines]))
        (tmp_path / "net.py").write_text(MODEL)
        data = {
            "dataset": "manifest",
            "data_dir": str(tmp_path / "list.csv"),
            "channels": 1,
            "image_size": 28,
        }
        splits = {"test_ratio": 0, "validation_ratio": 0, "partition": "site", "clients": 2}
        return report(**data | splits | options, model=f"{tmp_path / 'net.py'}:{function}")

    return call


def test_the_defaults_are_ready():
    accepted, text = report()
    assert accepted and "Warning" not in text
    assert "all 3,600 400 1,000" in rows(text) and "Majority-class rate: 10.00%" in text


def test_samples_per_client_and_class(check):
    accepted, text = check()
    assert accepted and {"client samples cat dog", "north 8 6 2", "south 4 4 0"} <= set(rows(text))
    assert "83.33% (always answering 'cat'" in text
    assert "One client alone holds 'dog' (north)." in text


@pytest.mark.parametrize(
    ("options", "samples", "clients"),
    [({}, 12, 2), ({"samples_per_round": 6, "local_epochs": 3}, 30, 2), ({"participation": 0.5}, 6, 1)],
)
def test_bytes_per_round(check, options, samples, clients):
    text = " ".join(check(**options)[1].split())
    up, down, halves = samples * (20 + 8), samples * 20, 2 * clients * 4 * (784 * 5 + 5)
    assert "the cut is 5, 20 B a sample" in text
    for expected in (f"up {up} ", f"down {down} ", f"ways {halves:,} ", f"total {up + down + halves:,} "):
        assert expected in text


def test_all_missing_files_are_listed_and_refuse_a_run_unless_skipped(check):
    samples = CLINICS + [("cat", "south")] * 30
    accepted, text = check(samples, missing=30)
    assert not accepted and "30 of 42 images cannot be read" in text
    listed = re.findall(r"line (\d+): .*/(\d+)\.png: the file does not exist", text)
    assert listed == [(str(number + 2), str(number)) for number in range(12, 42)]
    assert check(samples, missing=30, skip_unreadable=True)[0]


def test_no_readable_image_is_refused_even_if_skipped(check):
    accepted, text = check(missing=12, skip_unreadable=True)
    assert not accepted and "No image can be read" in text and "line 13" in text


def test_clients_with_no_samples_are_left_out(check):
    accepted, text = check(partition="dirichlet", alpha=1e-9, clients=10)
    assert accepted and "leaves out the clients with no samples" in text
    assert re.search(r"In a round, [12] of [12] clients send 12 samples\.", text)


def test_one_problem_does_not_hide_the_next(check):
    accepted, text = check(function="unfitting", clients=13)
    assert not accepted and "only 12 training samples for 13 clients" in text and "does not fit" in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "folder"}, "needs data-dir"),
        ({"strategy": "krum", "clients": 1}, "Krum needs"),
        ({"strategy": "fltrust", "root_samples": 4000}, "4,000 root-samples"),
        ({"bottleneck": 0, "batch_size": 4096, "limits": {"message-mb": 2}}, "limits.message-mb"),
    ],
)
def test_refusals(options, message):
    accepted, text = report(**options)
    assert not accepted and message in text


def test_clients_past_the_sample_limit_are_refused(check):
    assert "the main server takes 5." in check(limits={"samples": 5})[1]


def test_a_large_federation_stays_short():
    accepted, text = report(clients=1000, partition="dirichlet")
    assert accepted and len(rows(text)) < 60 and "10 smallest of 1,000 clients" in text


def test_many_classes_are_listed_and_summarized_per_client(check):
    text = check([(f"kind{number}", "ab"[number % 2]) for number in range(100)])[1]
    assert {"kind99 1 0 0", "a 50 50 kind0: 1, kind10: 1, kind12: 1"} <= set(rows(text))
    assert "and 90 more" in text


def test_names_stay_text(check):
    text = check([("[red]a", "[/x]"), (":cat:", "[b]")])[1]
    assert {"client samples :cat: [red]a", "[/x] 1 0 1", "[red]a 1 0 0"} <= set(rows(text))
    assert "/[/b]\\x1b[2J does not exist" in report(dataset="folder", data_dir="/[/b]\x1b[2J")[1]


def test_a_narrow_link_decides_the_estimate():
    """Twelve batches of 32 x 680 bytes take 20.9 s at 0.1 Mbit/s, and opening the stream 3 s."""
    link = {"round-trip-ms": 1000, "mbit-per-second": 0.1}
    _, text = report(link=link, wire_bits=8, strategy="fedavg")
    assert "gradients, down 2,448,000 2.3 MiB" in rows(text)
    assert "with a window of 4, the largest client trains for about 23.9 s" in text


@pytest.mark.parametrize(("epsilon", "too_small"), [(1000, False), (1, True)])
def test_it_says_what_the_noise_will_cost(photos, vit, epsilon, too_small):
    data = {"dataset": "folder", "data_dir": str(photos), "partition": "site", "model": str(vit)}
    text = " ".join(report(**data, release="sums", privacy={"epsilon": epsilon})[1].split())
    assert f"only sums, at epsilon {epsilon}" in text and ("too small for this epsilon" in text) == too_small
