"""A run on noised sums. The method decides how many rounds it takes, and only the last has a model."""

import logging
from functools import partial
from typing import Any

import numpy as np
import tomli_w

from healsplit_flwr.config import Settings
from healsplit_flwr.config.privacy import Allowance
from healsplit_flwr.config.sources import read_toml
from healsplit_flwr.coordinator.auditing import audit_at_sites
from healsplit_flwr.coordinator.measuring import Measured
from healsplit_flwr.coordinator.noised_queries import ask_for_sums
from healsplit_flwr.coordinator.publishing import Publisher
from healsplit_flwr.coordinator.runner import Runner
from healsplit_flwr.defense.sums import EXCHANGES
from healsplit_flwr.privacy.scores import pool_answers
from healsplit_flwr.runs.folder import METRICS, Line, RunFolder
from healsplit_flwr.runs.scores import breakdown
from healsplit_flwr.strategy.sums import SumsStrategy, noise_forecast, too_small
from healsplit_flwr.support.atomic import write_atomically
from healsplit_flwr.transport import sums
from healsplit_flwr.types import Weights

log = logging.getLogger("flwr")


class SumsRunner(Runner):
    _strategy: SumsStrategy

    def _restore(self) -> None:
        super()._restore()
        self._run.folder = str(self._folder.path) if self._plan.population else ""
        self._run.privacy = self._settings.privacy.only(Allowance)
        if "strategy" not in self._state:
            answers = self._ask(fewest=self._federation.quorum(len(self._clients.roster.names)))
            self._strategy.begin({name: answer.terms for name, answer in answers.items()})

    def _play_on(self, publisher: Publisher) -> None:
        revise_settings(self._folder, {"rounds": EXCHANGES})
        while not self._strategy.progress["done"]:
            self._commit(self._state["round"] + 1)
        revise_settings(self._folder, {"rounds": self._state["round"]})
        publisher.learned_from |= self._strategy.terms.keys()
        publisher.publish(self._state, self._federation.load(self._state["weights"]))

    def _is_scored(self, server_round: int) -> bool:
        return bool(self._strategy.progress["done"])

    def _evaluate(self, server_round: int, weights: Weights) -> Measured:
        if self._settings.evaluation == "central":
            return super()._evaluate(server_round, weights)
        answers = self._ask(head=self._strategy.progress["head"]).values()
        classes = self._plan.task.classes
        scores = pool_answers([(answer.terms, answer.noised) for answer in answers], len(classes))
        return Measured(scores, breakdown(classes, np.zeros((len(classes),) * 2, int), {}))

    def _audit(self, *, withhold_labels: bool) -> Line | None:
        if self._settings.findings != "share" or not self._strategy.heals or withhold_labels:
            return None

        def attempt() -> Line:
            strategy, weights = self._strategy, self._state["weights"]
            orders = strategy.ask(sums.OPINION, self._state["round"], weights, self._grid, fewest=1)
            replies, missing = strategy.close_queries(self._deliver(orders, weights))
            return audit_at_sites(self._plan, self._folder, replies, missing, strategy.progress["rates"])

        return self._persist("The findings", attempt)

    def _remarks(self) -> Line:
        """A site that is gone cannot say what it spent, and is taken to have spent all."""
        terms = {name: own.model_copy(update={"spent": 1}) for name, own in self._strategy.terms.items()}
        terms |= {name: answer.terms for name, answer in self._ask().items()}
        sites = {
            name: {"epsilon": own.spent_epsilon, "allowed": own.epsilon, "delta": own.delta, "size": own.size}
            for name, own in sorted(terms.items())
        }
        most = {key: max(own[key] for own in sites.values()) for key in ("epsilon", "delta")}
        log.info("No site has spent more than epsilon %.2f, at delta %g.", *most.values())
        noise = noise_forecast(self._settings, self._plan.task, self._plan.halves, [*terms.values()])
        unseen = " Check classes too: a site leaves out samples with other labels, and only its log says so."
        cautions = [text + unseen * (not self._plan.population) for text in too_small(noise)]
        privacy = most | {"sites": sites, "cautions": cautions}
        privacy["accuracy_noise"] = self._state["logs"][METRICS][0].get("accuracy_noise")
        return super()._remarks() | {"privacy": privacy}

    def _ask(self, **question: Any) -> dict[str, sums.Answer]:
        nodes, plan = self._clients.roster.online(self._grid, fewest=1), self._plan
        deliver = partial(self._deliver, weights={})
        return ask_for_sums(deliver, nodes, plan.settings, plan.task, frozen=plan.mode.digest, **question)


def revise_settings(folder: RunFolder, changes: Line) -> None:
    """Store what was only decided once the run had begun."""
    path = folder.path / "settings.toml"
    write_atomically(path, tomli_w.dumps(read_toml(path) | changes).encode())


def runner_for(settings: Settings) -> type[Runner]:
    return SumsRunner if settings.sends_sums else Runner
