"""Receiving a deposit: what is new in it, beside what the main server holds already."""

from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from healsplit_flwr.main_server.recorder import Recorder
from healsplit_flwr.main_server.validation import BatchValidator, integers
from healsplit_flwr.split.loop import draw_epochs
from healsplit_flwr.transport.codec import MalformedTensor
from healsplit_flwr.transport.deposit import digest
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Deposit


class DepositReceiver:
    """A key finds only the same client's samples, so a false one harms nobody else."""

    def __init__(
        self, validator: BatchValidator, deposits: dict[str, Deposit], name: str, *, epochs: int = 1
    ) -> None:
        self._validator, self._deposits, self._name, self._epochs = validator, deposits, name, epochs
        self._held, self.rows = deposits.get(name), validator.parcel
        self.offer: pb.Offer | None = None
        self._recorder: Recorder | None = None
        self._keys: list[Tensor] = []
        self._missing = 0
        self._listed: tuple[Tensor, Tensor] | None = None
        """The labels of the parcel that is being sent, and each sample's row in the old deposit or -1."""

    def answer(self, batch: pb.Batch, _take: object = None) -> pb.Gradient:
        if self.offer is None:
            return self._open(batch)
        if self._listed is None:
            return self._list(batch)
        wanted = int((self._listed[1] < 0).sum())
        smashed, _ = self._validator.read(batch, wanted)
        if len(smashed) != wanted:
            raise MalformedTensor(f"{wanted} samples were wanted, and {len(smashed)} came")
        self._store(smashed.float())
        return pb.Gradient()

    def finish(self) -> Deposit | None:
        """None if the deposit is incomplete. The old deposit then stays."""
        if self.offer is None or self._missing:
            return None
        if self._recorder:
            record, keys = self._recorder.read(), torch.cat(self._keys)
            self._deposits[self._name] = Deposit(record, keys, digest(keys, record.labels))
        return self._deposits[self._name]

    def pending(self, *, drawn: bool) -> Iterable[tuple[Tensor, Tensor, Tensor]] | None:
        if (offer := self.offer) is None:
            return ()
        if not (deposit := self.finish()):
            return None
        orders = (
            draw_epochs(offer.samples, offer.draws, self._epochs, offer.seed)
            if drawn
            else [torch.arange(offer.samples)]
        )
        batches = (rows for order in orders if len(order) for rows in order.split(self._validator.batch_size))
        return ((deposit.record.smashed[r], deposit.record.labels[r], deposit.keys[r]) for r in batches)

    def overhead(self, batch: pb.Batch) -> int:
        return (
            len(batch.keys.data) + len(batch.sketches.data) + len(batch.copies.data) + batch.offer.ByteSize()
        )

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._held = None

    def _open(self, batch: pb.Batch) -> pb.Gradient:
        offer, most = batch.offer, self._validator.max_samples
        if not batch.HasField("offer"):
            raise MalformedTensor("this round takes a deposit, which begins with an offer")
        if not 1 <= offer.samples <= most or offer.draws > min(offer.samples, most // self._epochs):
            raise MalformedTensor(f"a client may deposit 1 to {most} samples, and draw only from those")
        self.offer = offer
        if self._held and self._held.digest == offer.digest and len(self._held.keys) == offer.samples:
            return pb.Gradient(unchanged=True)
        self._recorder, self._missing = Recorder(self._validator.cut_shape), offer.samples
        return pb.Gradient()

    def _list(self, batch: pb.Batch) -> pb.Gradient:
        rows = batch.keys.shape[0] if batch.keys.shape else 0
        if not 1 <= rows <= min(self._validator.parcel, self._missing):
            raise MalformedTensor(
                f"a list holds 1 to {self._validator.parcel} of the samples that were offered"
            )
        self._keys.append(integers(batch.keys, rows, "key"))
        places = torch.tensor([self._places.get(key, -1) for key in self._keys[-1].tolist()])
        self._listed = self._validator.labels(batch, rows), places
        if not (wanted := (places < 0).nonzero()[:, 0].tolist()):
            self._store(torch.empty(0, *self._validator.cut_shape))
        return pb.Gradient(wanted=wanted)

    def _store(self, new: Tensor) -> None:
        assert self._listed and self._recorder
        (labels, places), self._listed = self._listed, None
        smashed = new.new_empty(len(labels), *new.shape[1:])
        smashed[places < 0] = new
        if self._held:
            smashed[places >= 0] = self._held.record.smashed[places[places >= 0]]
        self._recorder.append(smashed, labels)
        self._missing -= len(labels)

    @cached_property
    def _places(self) -> dict[int, int]:
        return {key: row for row, key in enumerate(self._held.keys.tolist())} if self._held else {}
