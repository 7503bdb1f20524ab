"""The one gate through which anything leaves a site: batches, replies and errors.

It holds each against the owner's policy, and logs it before it goes. A simulated client has no owner, and
its gate lets everything pass.
"""

import hashlib
import logging
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from flwr.app import RecordDict
from flwr.common.serde import recorddict_to_proto
from torch import Tensor

from healsplit_flwr.auditing.duplicates import duplicate_scores
from healsplit_flwr.config.hosts import SiteFile, read_secret
from healsplit_flwr.errors import HealSplitError, printable
from healsplit_flwr.privacy.ledger import lacking_total
from healsplit_flwr.site import releases
from healsplit_flwr.site.policy import SMASHED, Objection, cut_of, objections
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.support.locks import holding
from healsplit_flwr.transport import messages, stream, sums
from healsplit_flwr.transport.channel import Endpoint
from healsplit_flwr.transport.messages import Order
from healsplit_flwr.transport.v1 import main_server_pb2 as pb

log = logging.getLogger("flwr")
SECRET, LEDGER, ADMITTED = "site.secret", "privacy.sqlite", ".samples"
TENSORS = {
    "smashed": "smashed data",
    "labels": "labels",
    "keys": "keys",
    "sketches": "marks of copies",
    "copies": "marks of copies",
}
"""The log's name for each tensor of a batch."""
THUMBNAILS, WEIGHTS, LAYOUT = "thumbnail bits", "the client half", "the data's layout"
NOISED = "noised sums"
_FIELDS_WITHOUT_SAMPLES = {sums.SUMS}
_RECORDS_WITHOUT_SAMPLES = {messages.ANSWER, messages.ROUND_TRIP, sums.SUMS}
"""All else that a batch or a reply can hold needs `release = "smashed-data"`."""


class Refusal(HealSplitError):
    """The site's file does not allow what was asked."""


class Gate:
    def __init__(self, site_file: str | None, *, run: str = "") -> None:
        self.file = Path(site_file) if site_file else None
        self.app: Path | None = None
        """The folder of the approved app that is running, if one is."""
        self._about: dict[str, object] = {"run": run}

    @cached_property
    def site(self) -> SiteFile | None:
        try:
            return SiteFile.read(self.file) if self.file else None
        except HealSplitError as error:  # It quotes the file, and names the site's folders.
            log.error("%s", printable(error))
            raise HealSplitError("This site cannot read its site.toml. Its own log says why.") from None

    @property
    def ledger(self) -> Path:
        assert self.file
        return self.file.parent / LEDGER

    def consider(self, content: RecordDict) -> list[Objection]:
        """Note whose order this is, and return what the site's file has against it."""
        settings = (order := messages.read_order(content)[0]).settings
        self._about |= {"round": order.round, "model": settings.model[:200], "cut": cut_of(settings)[:200]}
        self._about["run"] = messages.read_run(content).id[:200] or self._about["run"]
        if not self.site:
            return []
        found, privacy = list(objections(self.site, settings, app=self.app)), self.site.privacy
        if settings.sends_sums and (
            total := lacking_total(self.ledger, messages.read_run(content).id, privacy)
        ):
            what = f"another run, which would take it past its total epsilon of {privacy.total:g}"
            found.append(Objection(what, f"privacy.total-epsilon = {total:.12g}"))
        return found

    def tell_owner(self, found: Iterable[Objection]) -> None:
        for objection in found:
            advice = f"To allow it, put this line at the top of {self.file}: {objection.line}"
            log.warning("%s", printable(f"This site refuses {objection.what}. {advice}"))
            self._log(None, {}, refused=objection.what, line=objection.line)

    def require(self, found: list[Objection]) -> None:
        if found:
            self.refuse(*found)

    def refuse(self, *found: Objection) -> NoReturn:
        self.tell_owner(found)
        raise Refusal(f"This site refuses {' and '.join(objection.what for objection in found)}.")

    def call(self, endpoint: Endpoint, order: Order) -> AbstractContextManager[stream.Call]:
        return stream.open_call(
            endpoint, client=order.client, token=order.token, timeout=order.timeout, through=self._batch
        )

    def reply(self, content: RecordDict) -> RecordDict:
        """What an approved app replies is its own affair, and is only logged."""
        if not self.site:
            return content
        if not self.app:
            self._require_release(content.keys() - _RECORDS_WITHOUT_SAMPLES)
        arrays = [array for record in content.array_records.values() for array in record.values()]
        parts = {WEIGHTS: sum(int(np.prod(a.shape)) * np.dtype(a.dtype).itemsize for a in arrays)}
        if messages.SUMMARY in content.config_records:
            parts[LAYOUT] = len(str(content.config_records[messages.SUMMARY]["json"]))
        if sums.SUMS in content.config_records:
            parts[NOISED] = len(sums.json_of(content))
        size = recorddict_to_proto(content).ByteSize()
        self._log(releases.COORDINATOR, {"the app's reply": size} if self.app else _with_rest(parts, size))
        return content

    def failure(self, error: BaseException) -> str:
        """What the coordinator is told of an error. A library's message may quote a sample."""
        told = str(error) if isinstance(error, HealSplitError) else ""
        if not isinstance(error, Refusal):
            log.error("%s", printable(error), exc_info=None if told else error)
        told = told or "This site has failed. Its own log says why."
        try:
            self._log(releases.COORDINATOR, {"an error": len(told.encode())}, error=told)
        except HealSplitError as unlogged:
            return str(unlogged)
        return told

    def keyed(self, keys: Tensor) -> Tensor:
        """Anyone who knows a sample can compute its plain key. These differ by site and by run."""
        if not self.site:
            return keys
        return self._hashed(keys[:, None], 1, f"keys {self._about['run']}")[:, 0]

    def sketches(self, own: Tensor) -> tuple[Tensor, Tensor | None]:
        """Without consent, the site finds its own copies. Its sketches then say only which are equal."""
        if not self.site or self.site.allow.thumbnails:
            return own, None
        words, blank = own[:, :-1], own[:, -1:]
        disguised = self._hashed(words, words.shape[1], f"sketches {self._about['run']}")
        return torch.cat([disguised, blank], 1), duplicate_scores(words, seed=0)

    def admit(self, names: Iterable[str], most: int) -> np.ndarray:
        """The places of the samples that may leave, out of `most` for all runs together.

        They are drawn in an order that no coordinator can foresee, and remembered, since a run's settings can
        leave some out. A gate that belongs to no run, as a preview's, remembers nothing.
        """
        assert self.file
        key, path = self._key("ranks"), self.file.with_suffix(ADMITTED)
        ranks = [hashlib.blake2b(name.encode(), key=key, digest_size=8).hexdigest() for name in names]
        earlier = path.read_text().split() if path.exists() else []
        admitted = [*earlier, *sorted({*ranks} - {*earlier})][:most]
        if len(admitted) > len(earlier) and self._about["run"]:
            write_atomically(path, "\n".join(admitted).encode())
        if not len(places := np.flatnonzero(np.isin(ranks, admitted))):
            raise HealSplitError(
                f"allow.samples is used up by samples that are no longer here. Raise it, or delete {path}."
            )
        return places[:most]  # Two samples may have one name.

    def _batch(self, batch: pb.Batch) -> pb.Batch:
        if not self.site:
            return batch
        self._require_release({field.name for field, _ in batch.ListFields()} - _FIELDS_WITHOUT_SAMPLES)
        parts = {NOISED: sum(len(tensor.data) for tensor in batch.sums.values())}
        for field, name in TENSORS.items():
            if field == "sketches" and self.site.allow.thumbnails:
                name = THUMBNAILS
            parts[name] = parts.get(name, 0) + len(getattr(batch, field).data)
        samples = batch.smashed.shape[0] if batch.smashed.shape else 0
        self._log(releases.MAIN_SERVER, _with_rest(parts, batch.ByteSize()), samples=samples)
        return batch

    def _require_release(self, parts: Iterable[str]) -> None:
        if self.site and self.site.release != "smashed-data" and set(parts):
            self.refuse(SMASHED)

    def _log(self, to: str | None, parts: Mapping[str, int], **more: object) -> None:
        if self.file:
            entry = {**self._about, "to": to, "bytes": parts, **more}
            releases.append(self.file.parent, entry, flush=to != releases.MAIN_SERVER)

    def _hashed(self, rows: Tensor, words: int, purpose: str) -> Tensor:
        key = self._key(purpose)
        hashes = (hashlib.blake2b(row.tobytes(), key=key, digest_size=8 * words) for row in rows.numpy())
        joined = np.frombuffer(b"".join(each.digest() for each in hashes), "<i8")
        return torch.tensor(joined).view(len(rows), words)

    def _key(self, purpose: str) -> bytes:
        """The secret is made here, so that not even the maker of the bundles knows it."""
        assert self.file
        if not (path := self.file.parent / SECRET).exists():
            with holding(path.parent, wait=30, refusal=HealSplitError("This site's folder is locked.")):
                if not path.exists():
                    umask = os.umask(0o077)
                    try:
                        write_atomically(path, f"{secrets.token_urlsafe(32)}\n".encode())
                    finally:
                        os.umask(umask)
        return hashlib.sha256(f"{read_secret(path)} {purpose}".encode()).digest()


def _with_rest(parts: Mapping[str, int], size: int) -> dict[str, int]:
    return {name: n for name, n in {**parts, releases.OTHER: size - sum(parts.values())}.items() if n}


_open: list[Gate] = []


@contextmanager
def opened(site_file: str | None, *, run: str = "") -> Iterator[Gate]:
    """The gate of one message. Any error leaves the block as what the coordinator may be told."""
    _open.append(gate := Gate(site_file, run=run))
    try:
        yield gate
    except Exception as error:
        if not site_file:
            raise
        raise HealSplitError(gate.failure(error)) from None
    finally:
        _open.remove(gate)


def gate_of_the_app() -> Gate | None:
    """An approved app runs inside a gate that the site's worker has opened."""
    return next((gate for gate in _open if gate.app), None)
