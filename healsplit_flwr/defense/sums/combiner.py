"""The main server's side: it asks for sums, judges their senders, and solves the head."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from healsplit_flwr.defense.sums.requests import LENGTHS, Request, shapes
from healsplit_flwr.types import ErrorRate, Record, Verdict

EXCHANGES = 2
_SHARES = ({"directions": 0.03, "lengths": 0.01, "counts": 0.04}, {"sums": 0.92})


class Combiner:
    """Call `requests` and `combine` in turn, `EXCHANGES` times. A site's shares add up to 1 at most."""

    def __init__(
        self,
        classes: int,
        width: int,
        mus: Mapping[str, float],
        *,
        heal: bool = True,
        root: Record | None = None,
    ) -> None:
        """`mus` holds what each site spends on these exchanges together. Infinity stands for no noise."""
        self.classes, self.width, self.mus, self.heal, self.root = classes, width, dict(mus), heal, root
        self._state = {
            "exchange": torch.tensor(0),
            "center": torch.zeros(width),
            "weight": torch.zeros(classes, width),
            "bias": torch.zeros(classes),
        }

    @property
    def done(self) -> bool:
        return int(self._state["exchange"]) >= EXCHANGES

    @property
    def rates(self) -> dict[str, ErrorRate]:
        """Of the sites whose labels the main server could judge."""
        return {}

    def requests(self) -> dict[str, Request]:
        """The same until `combine` is called. A site that is left out has lost its say."""
        shares = _SHARES[int(self._state["exchange"])]
        return {site: Request("sums", shares, {"center": self._state["center"]}) for site in self.mus}

    def combine(self, answers: Mapping[str, Mapping[str, Tensor]]) -> dict[str, Verdict]:
        """Take the noised sums of whichever sites answered, and return a verdict on each of them."""
        state, requests, verdicts, sound = self._state, self.requests(), {}, []
        for site, answer in answers.items():
            wanted = shapes(requests[site], self.classes, self.width)
            if {name: sum_.shape for name, sum_ in answer.items() if sum_.isfinite().all()} == wanted:
                verdicts[site] = Verdict("kept")
                sound.append(answer)
            else:
                verdicts[site] = Verdict("excluded", "its sums are malformed")
        if not sound:
            return verdicts
        total = {name: sum(answer[name].float() for answer in sound) for name in sound[0]}
        if "sums" in total:
            means = total["sums"] / state["counts"][:, None]
            state["weight"] = 20 * means / state["length"]
            state["bias"] = -state["weight"] @ state["center"] - 10 * means.square().sum(1)
        else:
            state["counts"] = total["counts"].clamp_min(1)
            state["length"] = 2 ** ((total["lengths"].argmax() - LENGTHS / 2) / 2)
            state["center"] = total["directions"] * state["length"] / state["counts"].sum()
        state["exchange"] = state["exchange"] + 1
        return verdicts

    def head(self) -> nn.Linear:
        """From the features, as the sites hold them, to logits."""
        head = nn.Linear(self.width, self.classes)
        head.load_state_dict({name: self._state[name] for name in ("weight", "bias")})
        return head

    def closing(self) -> dict[str, Request]:
        """What each site needs for `apply`. Nothing is released in answer."""
        tensors = {name: self._state[name] for name in ("weight", "bias")}
        return {site: Request("findings", {}, tensors) for site in self.mus}

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._state)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._state = dict(state)
