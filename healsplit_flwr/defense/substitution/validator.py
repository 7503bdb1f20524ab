"""Training the teachers and the student (Eq. 9, 10 and 13), and the student's verdict on a sample."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from healsplit_flwr.config import DefenseSettings
from healsplit_flwr.defense.graph.features import trunk_features
from healsplit_flwr.defense.graph.neighbors import among, mutual_graph
from healsplit_flwr.defense.substitution.balance import (
    TeacherWeights,
    balance_teachers,
    distillation_loss,
)
from healsplit_flwr.defense.substitution.examples import Examples, decoys
from healsplit_flwr.defense.substitution.influence import (
    gradient_interaction,
    influence_matrix,
    label_gradients,
)
from healsplit_flwr.defense.substitution.networks import (
    CLIENT_SLOTS,
    Logits,
    debiasing_network,
    small_network,
)
from healsplit_flwr.support import eager

_BATCH = 64
_LEARNING_RATE = 4e-3
_FIXED_WEIGHTS = {
    "no-vanilla": TeacherWeights(0.0, 1.0),
    "no-ad": TeacherWeights(1.0, 0.0),
    "no-distillation": TeacherWeights(0.0, 0.0),
    "no-adversarial": TeacherWeights(0.5, 0.5),
}


def task_losses(logits: Logits, examples: Examples) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's poison, client and class loss. A poisoned sample's label teaches nothing."""
    poison, client, label = (
        functional.cross_entropy(output, target, reduction="none")
        for output, target in zip(logits, (examples.poisoned, examples.clients, examples.labels), strict=True)
    )
    return poison, client, label * (1 - examples.poisoned)


class Validator(nn.Module):
    center: Tensor
    spread: Tensor
    teacher_weights: Tensor

    def __init__(
        self, shape: tuple[int, ...], trunk_width: int, classes: int, settings: DefenseSettings
    ) -> None:
        super().__init__()
        self._classes, self._settings = classes, settings
        self.vanilla, self.student = small_network(shape, classes), small_network(shape, classes)
        self.debiasing = debiasing_network(trunk_width, classes)
        self.register_buffer("center", torch.zeros(shape))
        self.register_buffer("spread", torch.ones(()))
        weights = _FIXED_WEIGHTS.get(settings.ablation, TeacherWeights())
        self.register_buffer("teacher_weights", torch.tensor(weights, dtype=torch.float64))

    @torch.no_grad()
    def accepts(self, smashed: Tensor, labels: Tensor) -> Tensor:
        """Whether the student calls each sample clean and is confident of its label."""
        logits = self.student(self._scaled(smashed), labels)
        confidence = logits.label.softmax(1).gather(1, labels[:, None])[:, 0]
        return (logits.poison.argmax(1) == 0) & (
            confidence >= max(self._settings.confidence, 1 / self._classes)
        )

    def fit(self, found: Examples, server_half: nn.Module, *, rng: torch.Generator) -> None:
        """Continue training all three networks side by side. The server half is only read."""
        settings, clean = self._settings, found.clean().smashed
        self.center, self.spread = clean.mean(0), (clean - clean.mean(0)).square().mean().sqrt() + 1e-12
        examples = Examples.joined([found, decoys(found, self._classes, rng)])
        inputs, trunk = self._scaled(examples.smashed), _scaled_trunk(server_half, examples)
        influences = self._influences(found, trunk[: len(found)])

        weights = TeacherWeights(*self.teacher_weights.tolist())
        optimizer = eager.Adam(self.parameters(), lr=_LEARNING_RATE, fused=True)
        chances = examples.balanced_chances(self._classes)
        drawn = torch.multinomial(chances, settings.distill_steps * _BATCH, replacement=True, generator=rng)
        for rows in drawn.view(-1, _BATCH):
            batch = examples.take(rows)
            vanilla, student = (
                network(inputs[rows], batch.labels) for network in (self.vanilla, self.student)
            )
            debiasing = self.debiasing(trunk[rows], batch.labels)
            loss = self._debiasing_loss(debiasing, batch, *influences) + self._vanilla_loss(vanilla, batch)
            loss += self._student_loss(student, batch)
            from_vanilla, from_debiasing = (self._distill(student, t, batch) for t in (vanilla, debiasing))
            loss += weights.vanilla * from_vanilla + weights.debiasing * from_debiasing

            optimizer.zero_grad()
            loss.backward()  # The teachers' outputs are detached in the student's loss, so each gets its own.
            optimizer.step()
            if settings.ablation == "none":
                distances = from_vanilla.item(), from_debiasing.item()
                weights = balance_teachers(
                    weights, *distances, momentum=settings.momentum, scale=settings.kappa
                )
        self.teacher_weights = torch.tensor(weights, dtype=torch.float64)

    def _debiasing_loss(
        self, logits: Logits, batch: Examples, for_client: Tensor, for_class: Tensor
    ) -> Tensor:
        """Eq. 9: the AD teacher's three tasks, weighted by their influence on finding poison."""
        poison, client, label = task_losses(logits, batch)
        client = self._settings.lambda_client * for_client[batch.poisoned, batch.clients] * client
        label = self._settings.lambda_class * for_class[batch.poisoned, batch.labels] * label
        return (poison + client + label).mean()

    def _vanilla_loss(self, logits: Logits, batch: Examples) -> Tensor:
        """Eq. 10."""
        poison, _, label = task_losses(logits, batch)
        return (poison + self._settings.lambda_class * label).mean()

    def _student_loss(self, logits: Logits, batch: Examples) -> Tensor:
        """Eq. 13, without what the student takes from its teachers."""
        poison, client, label = task_losses(logits, batch)
        return (poison + self._settings.lambda_client * client + self._settings.lambda_class * label).mean()

    def _scaled(self, smashed: Tensor) -> Tensor:
        return ((smashed - self.center) / self.spread).clamp(-20, 20)

    def _distill(self, student: Logits, teacher: Logits, batch: Examples) -> Tensor:
        clean, temperature = batch.poisoned == 0, self._settings.temperature
        on_poison = distillation_loss(student.poison, teacher.poison, temperature)
        return on_poison + distillation_loss(student.label[clean], teacher.label[clean], temperature)

    def _influences(self, found: Examples, trunk: Tensor) -> list[Tensor]:
        """Eq. 8 for poison and client, then for poison and class, scaled so that an even row is all 1."""
        shared = list(self.debiasing.body.parameters())
        poison, client, label = task_losses(self.debiasing(trunk, found.labels), found)
        of_poison = label_gradients(poison, found.poisoned, 2, shared)
        graph = mutual_graph(among(trunk, self._settings.neighbors))
        matrices = []
        for losses, labels, count in (
            (client, found.clients, CLIENT_SLOTS),
            (label, found.labels, self._classes),
        ):
            interaction = gradient_interaction(of_poison, label_gradients(losses, labels, count, shared))
            arrays = (values.numpy() for values in (found.tas, interaction, found.poisoned, labels))
            matrix = influence_matrix(graph, *arrays, beta=self._settings.beta)
            matrices.append(torch.from_numpy(matrix).float() * len(labels.unique()))
        return matrices


def _scaled_trunk(server_half: nn.Module, examples: Examples) -> Tensor:
    trunk = trunk_features(server_half, examples.smashed)
    usual = trunk[examples.poisoned == 0]
    return ((trunk - usual.mean(0)) / (usual.var(0, correction=0).mean().sqrt() + 1e-12)).clamp(-10, 10)
