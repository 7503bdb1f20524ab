"""Whether another way to run a frozen encoder would be faster: `python -m tools.encoders KEY=VALUE...`.

The arguments are a run's settings. Each way gets one thread and the same batch, as in `Frozen`.
"""

import copy
import os
import sys
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from healsplit_flwr.cli.bench.playing import ratios, spread
from healsplit_flwr.config import load_settings
from healsplit_flwr.config.sources import parse_assignment
from healsplit_flwr.coordinator.plan import plan_simulation
from healsplit_flwr.models.hub.libraries import TextNetwork

_BATCH, _REPEATS = 32, 3
Encode = Callable[[], Tensor]


def _plain(network: nn.Module, *inputs: Tensor) -> Encode:
    return partial(network, *inputs)


def _channels_first(network: nn.Module, *inputs: Tensor) -> Encode:
    """PyTorch's usual layout of weights. Ours is channels last for timm's models."""
    for weight in (network := copy.deepcopy(network)).parameters():
        weight.data = weight.data.contiguous()
    return partial(network, *inputs)


def _onnx_runtime(network: nn.Module, *inputs: Tensor) -> Encode:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It would report to its makers as it loads.
    import onnxruntime

    program = torch.onnx.export(network, inputs, dynamo=True, verbose=False)
    assert program
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    given = {taken.name: value.numpy() for taken, value in zip(session.get_inputs(), inputs, strict=True)}
    return lambda: torch.from_numpy(session.run(None, given)[0])


def _compiled(network: nn.Module, *inputs: Tensor) -> Encode:
    return partial(torch.compile(network, options={"freezing": True}), *inputs)


def _bfloat16(network: nn.Module, *inputs: Tensor) -> Encode:
    return partial(torch.autocast("cpu", torch.bfloat16)(network.forward), *inputs)


def _int8(network: nn.Module, *inputs: Tensor) -> Encode:
    quantization = torch.ao.quantization
    layers = {nn.Linear: quantization.per_channel_dynamic_qconfig}
    return partial(quantization.quantize_dynamic(network, layers), *inputs)


class _Embedding(nn.Module):
    """A text encoder without its tokenizer, which cannot be traced."""

    def __init__(self, network: TextNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.network.embed(ids, mask)


@torch.no_grad()
def main() -> None:
    torch.set_num_threads(1)
    plan = plan_simulation(load_settings({"attack": "none"}, *map(parse_assignment, sys.argv[1:])))
    assert plan.dataset and plan.halves.frozen
    batch = plan.dataset.subset(plan.dataset.train).batch(torch.arange(_BATCH))[0]
    network, inputs = plan.halves.frozen.network, [batch]
    if isinstance(text := network, TextNetwork):
        network, inputs = _Embedding(text).eval(), [*text.tokenize(batch)]
    expected = (plain := _plain(network, *inputs))()
    for way in (_channels_first, _onnx_runtime, _compiled, _bfloat16, _int8):
        started = timeit.default_timer()
        cosine = torch.cosine_similarity((encode := way(network, *inputs))().float(), expected).min()
        preparing = timeit.default_timer() - started
        usual, own = zip(
            *([timeit.timeit(f, number=1) for f in (plain, encode)] for _ in range(_REPEATS)), strict=True
        )
        speed = f"{spread(ratios(usual, own))} times the plain {_BATCH / min(usual):.0f} samples a second"
        print(f"{way.__name__[1:]}: {speed}; least cosine {cosine:.4f}; ready in {preparing:.0f} s")


if __name__ == "__main__":
    main()
