"""The messages of a run in which sites send only noised sums."""

from typing import Any

from flwr.app import ConfigRecord, RecordDict
from pydantic import BaseModel

from healsplit_flwr.data.kinds import noised_layout
from healsplit_flwr.defense.sums import Request
from healsplit_flwr.privacy.ledger import Terms
from healsplit_flwr.support.state import pack, unpack

EXCHANGE = "train.sums"
"""The site fetches a request from the main server, and sends it the sums."""
QUERY = "query.sums"
"""The site answers a `Question` of the coordinator's."""
OPINION = "query.opinion"
"""The site fetches a last request, and writes its findings."""
SUMS, HEAD = "sums", "head"
"""The record of a question and of its answer, and that of a last layer which is to be scored."""


class Question(BaseModel):
    """Any question opens the run's account. Without a `layout` or a head, it asks for the terms alone."""

    layout: noised_layout.Question | None = None


class Answer(BaseModel):
    terms: Terms
    noised: Any = None


def as_record(part: Question | Answer) -> ConfigRecord:
    return ConfigRecord({"json": part.model_dump_json()})


def json_of(content: RecordDict) -> str:
    return str(content.config_records[SUMS]["json"])


def to_bytes(request: Request, part: float) -> bytes:
    """The request's shares are of this `part` of the run's squared mu."""
    return pack((vars(request), part))


def from_bytes(data: bytes) -> tuple[Request, float]:
    fields, part = unpack(data)
    return Request(**fields), float(part)
