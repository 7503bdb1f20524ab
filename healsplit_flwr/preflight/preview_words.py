"""A preview in words for the site's owner."""

import io
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from PIL import Image

from healsplit_flwr.preflight.preview import Preview
from healsplit_flwr.site.gate import LAYOUT, NOISED, TENSORS, THUMBNAILS, WEIGHTS
from healsplit_flwr.site.releases import LOG
from healsplit_flwr.support.atomic import write_atomically

PICTURE = "preview.png"
_SIDE, _GAP = 196, 8
_TO_COORDINATOR = (WEIGHTS, LAYOUT)
_MEANINGS = {
    TENSORS["smashed"]: "what the first layers make of each sample. Treat it as the sample itself",
    TENSORS["labels"]: "each sample's class",
    TENSORS["keys"]: "a number for each sample, which only this site can tie to it",
    TENSORS["copies"]: "which samples are blank, or copies of others at this site",
    THUMBNAILS: "256 bits of each sample, by which a server can recognize it anywhere",
    WEIGHTS: "the first layers' weights, after training on this site's samples",
    LAYOUT: "each column's name, its rounded median and spread, or its categories of five rows or more",
}


def tell(found: Preview, folder: Path) -> Iterator[str]:
    if found.refusals:
        yield f"{found.site.name} would refuse this run, and nothing would leave."
        yield from (
            f"  It refuses {each.what}. This line would allow it: {each.line}" for each in found.refusals
        )
    if found.bytes:
        yield from _sums(found) if found.sums else _samples(found, folder)
        yield f"This preview has sent nothing. A run logs each message in {folder / LOG}."


def _sums(found: Preview) -> Iterator[str]:
    site, privacy = found.site, found.site.privacy
    yield (
        f"No sample would leave {site.name}. This run would take sums over its {found.samples:,} patients, "
        "with noise that is added here. A sample without a group counts as a patient."
    )
    yield f"To the main server at {site.main_server}:"
    yield f"  {NOISED}, at most {found.bytes[NOISED]:,} bytes: of the samples' features and labels, by class."
    yield "To the coordinator, in a few kilobytes:"
    yield "  the number of patients, with noise."
    if found.layout:
        yield "  the columns and categories that many patients share, and noised histograms of numbers."
        yield f"  These come from: {', '.join(found.layout)}."
        yield "  Other sites' columns and categories would make the sums larger."
    if found.scored:
        yield "  how many test samples the model gets right and wrong, with noise."
    yield (
        f"All of it together has differential privacy with epsilon {privacy.epsilon:g}. "
        f"With this run, the site would have spent {found.charged + privacy.epsilon:g} "
        f"of its total of {privacy.total:g}."
    )


def _samples(found: Preview, folder: Path) -> Iterator[str]:
    opening = "With that line, this run" if found.refusals else "This run"
    yield f"{opening} would take the following from {found.samples:,} samples of {found.site.name}."
    for whom, to_coordinator in (
        (f"the main server at {found.site.main_server}", False),
        ("the coordinator", True),
    ):
        if parts := {n: size for n, size in found.bytes.items() if (n in _TO_COORDINATOR) == to_coordinator}:
            yield f"To {whom}:"
            yield from (f"  {name}, {size:,} bytes: {_MEANINGS[name]}." for name, size in parts.items())
    if LAYOUT in found.bytes:
        yield f"  The layout names: {', '.join(found.layout)}."
        yield "  Other sites' columns and categories would make the client half larger."
    yield "Both also learn how many samples there are. No file's name leaves."
    yield from _rebuilt(found, folder / PICTURE)


def _rebuilt(found: Preview, picture: Path) -> Iterator[str]:
    if found.inverted:
        guess = "what the servers could rebuild of it with the first round's weights"
    else:
        guess = "the sample that a server would take it for, if it held only this site's others"
    if isinstance(found.pairs[0][0], str):
        yield f"Some of this site's samples, each followed by {guess}:"
        for pair in found.pairs:
            for side in zip_longest(*(str(each).splitlines() for each in pair), fillvalue=""):
                yield f"  {side[0]:<36} -> {side[1]}"
            yield ""
    else:
        _draw(found, picture)
        yield f"{picture} shows some of this site's samples, each above {guess}."
        yield "Delete it once you have looked."
    if not found.inverted:
        yield "A server that holds a sample recognizes it, and a trained decoder can rebuild much."


def _draw(found: Preview, path: Path) -> None:
    step = _SIDE + _GAP
    sheet = Image.new("RGB", (step * len(found.pairs) - _GAP, 2 * step - _GAP), "white")
    for column, pair in enumerate(found.pairs):
        for row, image in enumerate(pair):
            assert isinstance(image, Image.Image)
            sheet.paste(image.resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (column * step, row * step))
    sheet.save(content := io.BytesIO(), "PNG")
    write_atomically(path, content.getvalue())
