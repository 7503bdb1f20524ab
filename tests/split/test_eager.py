import subprocess
import sys

import pytest
import torch
from torch import nn

from healsplit_flwr.support import eager


def trained(kind, backward):
    torch.manual_seed(0)
    model, inputs = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), torch.randn(8, 3)
    optimizer = kind(model.parameters(), lr=0.1)

    def loss():
        optimizer.zero_grad()
        backward(output := model(inputs), 2 * output.detach())
        return output.detach().square().sum()

    for _ in range(3):
        optimizer.step(loss)
    return model[0].weight


@pytest.mark.parametrize("name", ["Adam", "LBFGS"])
def test_the_weights_are_those_of_torchs_own_means(name):
    ours = trained(getattr(eager, name), eager.backward)
    assert torch.equal(ours, trained(getattr(torch.optim, name), torch.Tensor.backward))


def test_a_gradient_of_another_shape_is_refused():
    with pytest.raises(RuntimeError, match="does not fit"):
        eager.backward(2 * torch.ones(1, 3, requires_grad=True), torch.ones(2, 3))


@pytest.mark.slow
def test_checking_a_model_imports_neither_the_compiler_nor_sympy():
    program = (
        "import sys\nfrom healsplit_flwr.cli import app\napp(['check'], standalone_mode=False)\n"
        "assert not {'torch._dynamo', 'sympy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
