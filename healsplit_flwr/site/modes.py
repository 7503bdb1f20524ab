"""A site's part in each way of training. `split/modes.py` describes them."""

from typing import Protocol

from healsplit_flwr.site import deposits, streaming
from healsplit_flwr.site.client import Client, Trained
from healsplit_flwr.split.modes import Deposits, Mode
from healsplit_flwr.types import Keyed


class Sender(Protocol):
    def train(self, client: Client, seed: int) -> Trained: ...

    def evaluate(self, client: Client) -> None:
        """Send the validation and test samples."""

    def all_samples(self, client: Client) -> Keyed:
        """Every training sample as the main server would get it, once and in order."""

    def held_out(self, client: Client) -> Keyed:
        """The validation and test samples likewise. No attack touches them."""


SENDERS: dict[str, Sender] = {Mode.name: streaming, Deposits.name: deposits}
