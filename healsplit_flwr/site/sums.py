"""A site's part when it sends only sums. Whatever depends on its data goes through its `Account` first.

Even an error must not depend on the data, so all work on samples happens where errors stay at the site.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from healsplit_flwr.data.dataset import Dataset, Subset
from healsplit_flwr.data.kinds import kind_of, noised_layout
from healsplit_flwr.data.loading import patients
from healsplit_flwr.defense.sums import apply, shapes, summarize
from healsplit_flwr.defense.sums.summaries import exact_product
from healsplit_flwr.errors import HealSplitError
from healsplit_flwr.privacy.ledger import Account, open_account, simulated_ledger
from healsplit_flwr.privacy.scores import count_answers
from healsplit_flwr.runs.findings import FINDINGS
from healsplit_flwr.site import deposits
from healsplit_flwr.site.auditing import simulated_reply
from healsplit_flwr.site.client import Client, errors_kept_local, prepare
from healsplit_flwr.site.gate import Gate
from healsplit_flwr.split.modes import Sums
from healsplit_flwr.support.seeds import derive_seed
from healsplit_flwr.transport import messages, sums
from healsplit_flwr.transport.codec import encode
from healsplit_flwr.transport.findings import to_message
from healsplit_flwr.transport.v1 import main_server_pb2 as pb
from healsplit_flwr.types import Record, Samples


def exchange(content: RecordDict, gate: Gate) -> RecordDict:
    client = prepare(content, gate, sums=True)
    order, classes, own = client.order, len(client.order.task.classes), _training(client)
    with client.call() as ask:
        request, part = sums.from_bytes(ask(pb.Batch()).request)
        shapes(request, classes, own.smashed.shape[1])
        with errors_kept_local(client.site):
            exact = summarize(request, own.smashed, own.labels, _patients(client.data.train), classes=classes)
        with _account(client, content) as account:
            charged = {name: (value, bound, share * part) for name, (value, bound, share) in exact.items()}
            released = account.release(f"round {order.round}", charged)
        if attack := client.attack_hooks(derive_seed(order.settings.seed, order.round, order.client)):
            released = attack.sums(released, request)
        ask(pb.Batch(sums={name: encode(value.float()) for name, value in released.items()}))
    return RecordDict()


def answer(content: RecordDict, gate: Gate) -> RecordDict:
    client, noised = prepare(content, gate, sums=True), None
    question, train = sums.Question.model_validate_json(sums.json_of(content)), client.data.train
    with _account(client, content) as account:
        if question.layout:
            assert isinstance(train, Subset)
            rows, groups = train.dataset.values[train.indices], _patients(train).numpy()
            noised = noised_layout.answer(question.layout, account, rows, groups, client.columns.types)
        elif sums.HEAD in content:
            _try_out(client)
            head, tested = Sums(client.halves).last_layer, _tested(client)
            head.load_state_dict(messages.to_weights(content.array_records[sums.HEAD]))
            with errors_kept_local(client.site), torch.no_grad():
                own = Sums(client.halves).summands(deposits.encode(client, tested))
                weight, bias = (head.get_parameter(name).double() for name in ("weight", "bias"))
                logits = exact_product(own.smashed.double(), weight) + bias
                counts = count_answers(logits, own.labels, _patients(tested))
            noised = {name: value.tolist() for name, value in account.release("scores", counts).items()}
        return RecordDict({sums.SUMS: sums.as_record(sums.Answer(terms=account.terms, noised=noised))})


def judge(content: RecordDict, gate: Gate) -> RecordDict:
    """A site writes its findings on its own disk. A simulation's ServerApp holds all the data anyway."""
    # Their libraries take seconds to import.
    from healsplit_flwr.auditing.files import write_site_findings
    from healsplit_flwr.auditing.findings import own_findings
    from healsplit_flwr.auditing.site_findings import SiteFindings

    client = prepare(content, gate, sums=True)
    with client.call() as ask:
        request = sums.from_bytes(ask(pb.Batch()).request)[0]
    own, samples, classes = _training(client), client.data.everything, len(client.order.task.classes)
    shapes(request, classes, own.smashed.shape[1])

    def judged() -> tuple[SiteFindings, Sequence[float]]:
        rest = Sums(client.halves).summands(deposits.held_out(client))
        both = Record.joined([own, rest])
        opinion = apply(
            request,
            both.smashed,
            both.labels,
            classes=classes,
            held_out=len(rest),
            validation=client.data.validation,
        )
        findings = own_findings(opinion.posterior, both.labels, samples.sketches())
        return SiteFindings(
            client.order.client, samples, both.labels.numpy(), findings, len(rest)
        ), opinion.rate or ()

    if not gate.file:
        sheet, rate = judged()
        return simulated_reply(client, to_message(sheet.findings, torch.from_numpy(sheet.labels)), rate)
    # The main server chose the request, so even a failure to apply it could tell it something.
    with suppress(HealSplitError), errors_kept_local(client.site):
        if len(samples):
            write_site_findings(judged()[0], gate.file.parent / FINDINGS)
    return RecordDict()


def _training(client: Client) -> Record:
    _try_out(client)
    mode = Sums(client.halves)
    with errors_kept_local(client.site):
        return mode.summands(deposits.all_samples(client))


def _try_out(client: Client) -> None:
    """What would fail on any sample must also fail without one.

    The order's classes decide which samples are used, so a failure would tell whether one has some label.
    """
    if not client.site:
        return
    task, rows = client.order.task, np.arange(2)
    # The cache may answer for the made-up samples. A network that cannot be loaded must fail all the same.
    (encoder := deposits.encoder(client)).network.eval()
    # A network that mixes a batch's samples would let one of them move the others.
    encoder.require_steady(task, client.model.model)
    made_up = Dataset(task, kind_of(task).example(2).numpy(), rows, rows, rows[:0], rows[:0], np.full(2, ""))
    found = Sums(client.halves).summands(deposits.encode(client, made_up.subset(rows))).smashed
    if found.ndim != 2 or found.shape[1:] != client.halves.cut_shape:
        raise HealSplitError(f"The run's {client.model.model} is no frozen half under a linear head.")
    Sums(client.halves).last_layer(found)


def _tested(client: Client) -> Samples:
    held_out = client.data.held_out
    assert isinstance(held_out, Subset)
    return held_out.dataset.subset(held_out.indices[client.data.validation :])


def _patients(samples: Samples) -> Tensor:
    assert isinstance(samples, Subset)
    return torch.from_numpy(patients(samples.dataset, samples.indices))


def _account(client: Client, content: RecordDict) -> AbstractContextManager[Account]:
    run, size = messages.read_run(content), len(_patients(client.data.train).unique())
    if client.site:
        return open_account(client.gate.ledger, run.id, client.site.privacy, size)
    return open_account(simulated_ledger(Path(run.folder), client.role.shard), "", run.privacy, size)
