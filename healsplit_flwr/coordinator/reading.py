"""What `check`, `run` and `audit` all say of how the data reaches the model."""

from dataclasses import dataclass

from healsplit_flwr.coordinator.model import InitialModel
from healsplit_flwr.data.dataset import Dataset
from healsplit_flwr.data.kinds import kind_of
from healsplit_flwr.data.kinds.text import as_text
from healsplit_flwr.models.hub.files import find_folder, pooling_is_unknown
from healsplit_flwr.models.vocabulary import coverage

_TEXTS_TRIED, _SOME, _MOST, _NEARLY_ALL = 500, 0.1, 0.5, 0.8
_ROWS_NAMED = 20


@dataclass(frozen=True)
class Reading:
    listing: list[str]
    warnings: list[str]
    illegible: bool = False
    """Whether the model can read so little that its opinion is worthless."""


def describe_reading(dataset: Dataset | None, start: InitialModel) -> Reading:
    """`dataset` is as it was loaded, and None where only the sites have data."""
    kind = kind_of(start.task)
    if dataset is None:
        return Reading(kind.listing(), [])
    listing = [*dataset.reading, *kind.listing()]
    if start.task.kind != "text" or not start.task.backbone:
        return Reading(listing, kind.review(dataset.values, inherited=bool(start.settings.start_from)))
    texts = [as_text(text) for text in dataset.values[:: len(dataset.labels) // _TEXTS_TRIED + 1]]
    unknown, spelled = coverage(find_folder(start.source.model), texts)
    warnings = []
    if pooling_is_unknown(start.source.model):
        warnings.append(
            f"The cached copy of {start.source.model} does not say how it pools a text, and Hugging Face "
            "cannot be reached. It gets the mean of its tokens and no prompt, which may not be its own way. "
            "Use it once with a connection, or set model to a folder with a whole copy."
        )
    if unknown < _SOME and spelled < _MOST:
        return Reading(listing, warnings)
    warning = (
        f"The tokenizer of {start.settings.model} does not know these texts' language: {unknown:.0%} of "
        f"their letters become its unknown token, and {spelled:.0%} are read one by one. Set model to an "
        "encoder for that language, such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )
    return Reading(
        listing, [*warnings, warning], illegible=unknown > _MOST or unknown + spelled > _NEARLY_ALL
    )


def skipped_warnings(dataset: Dataset) -> list[str]:
    named = [f"Left out: {problem}." for problem in dataset.skipped[:_ROWS_NAMED]]
    more = len(dataset.skipped) - len(named)
    return named + ([f"Left out: {more:,} more, which `healsplit check` lists."] if more else [])
