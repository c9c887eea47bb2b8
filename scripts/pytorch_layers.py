"""Holds costate's layers and weight files to PyTorch. Needs torch and safetensors.

    pytorch_layers.py write        writes tests/reference/layers.safetensors
    pytorch_layers.py check DIR    loads what the tests exported to DIR; see docs/guide/layers.md

The networks are those of tests/support/layer_cases.cpp.
"""

import argparse
import math
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

REFERENCE = Path(__file__).resolve().parent.parent / "tests/reference/layers.safetensors"
SAMPLES = 3


class Residual(nn.Sequential):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Apply(nn.Module):  # type: ignore[misc]
    """A function of the rows, as a layer."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class SelfAttention(nn.MultiheadAttention):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x, x, x, need_weights=False)[0]


class GraphLayer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.mixing = nn.Parameter(torch.zeros(3, 2))

    def forward(self, x: Tensor) -> Tensor:
        edges = torch.tensor([[0.5, 0, 1, 0], [0, 0, 0, 0], [0, -2, 0, 0.25]], dtype=x.dtype).to_sparse()
        return torch.stack([torch.sparse.mm(edges, row) for row in x]) @ self.mixing.T


def functions(x: Tensor) -> Tensor:
    a, b = x[:, :4], x[:, 4:]
    results = [a.asin(), a.acos(), (a + 2).log10(), (a + 2).log2(), a.expm1(), (9 * a).asinh()]
    results += [
        a.atan2(b),
        a.hypot(b),
        (3 * a + 3.5).lgamma(),
        (a / 3 - 2.5).lgamma(),
        (a / 3 - 50.5).lgamma() / 50,
    ]
    return torch.cat([*results, a * (3 * b).ceil()], 1)


def array_functions(x: Tensor) -> Tensor:
    return torch.stack([row.T.flatten() * row.mean() + row[0].dot(row[1]) for row in x])


def spectra(x: Tensor) -> Tensor:
    z = torch.complex(x[:, 0], x[:, 1])
    z = torch.fft.ifft(torch.fft.fft(z, dim=1) * z, dim=2)
    return torch.stack([z.real, z.imag], 1)


def derivatives(x: Tensor) -> Tensor:
    def field(y: Tensor) -> Tensor:
        return (y * y.roll(1)).tanh() + (y * y).sum().sin()

    def energy(y: Tensor) -> Tensor:
        return (field(y) ** 2).sum()

    def of_row(y: Tensor) -> Tensor:
        jacobian = torch.func.jacfwd(field)(y)
        first = [torch.func.grad(energy)(y), jacobian @ y.cos(), y.cos() @ jacobian, jacobian.flatten()]
        return torch.cat([*first, torch.func.hessian(energy)(y).flatten(), jacobian.trace()[None]])

    return torch.stack([of_row(row) for row in x])


def cases() -> dict[str, tuple[tuple[int, ...], nn.Module]]:
    """The shape of one input, and the network. A cell's input is followed by its state."""
    chain = nn.Sequential
    activations: list[Callable[[], nn.Module]] = [nn.Tanh, nn.ReLU, nn.Sigmoid, nn.Softplus, nn.SiLU, nn.GELU]
    return {
        "dense": ((3,), chain(nn.Linear(3, 4), nn.Linear(4, 2, bias=False))),
        "activations": ((3,), chain(*(layer for each in activations for layer in (nn.Linear(3, 3), each())))),
        "conv1d": ((2, 8), chain(nn.Conv1d(2, 3, 3, stride=2, padding=2))),
        "conv1d_periodic": (
            (2, 5),
            chain(nn.Conv1d(2, 2, 4, padding=2, padding_mode="circular", bias=False)),
        ),
        "conv2d": ((2, 5, 6), chain(nn.Conv2d(2, 3, 3, stride=2, padding=1))),
        "conv2d_periodic": ((1, 4, 5), chain(nn.Conv2d(1, 2, 3, padding=1, padding_mode="circular"))),
        "pool1d": ((1, 15), chain(nn.Conv1d(1, 2, 2), nn.MaxPool1d(3, 2), nn.AvgPool1d(2))),
        "pool2d": ((1, 9, 11), chain(nn.Conv2d(1, 2, 1), nn.MaxPool2d(2), nn.AvgPool2d(3, 1))),
        "layer_norm": ((2, 3), chain(nn.LayerNorm((2, 3)), nn.Flatten(), nn.LayerNorm(6, eps=0.1))),
        "residual": ((3,), chain(Residual(nn.Linear(3, 4), Residual(nn.Tanh()), nn.Linear(4, 3)))),
        "rnn": ((2 + 3,), nn.RNNCell(2, 3)),
        "gru": ((2 + 3,), nn.GRUCell(2, 3)),
        "lstm": ((2 + 6,), nn.LSTMCell(2, 3)),
        "together": (
            (1, 6, 7),
            chain(
                nn.Conv2d(1, 2, 3, padding=1),
                nn.MaxPool2d(2),
                Residual(nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"), nn.Tanh()),
                nn.AvgPool2d(2, 1),
                nn.Flatten(),
                nn.Dropout(0.5),
                nn.LayerNorm(8),
                nn.Linear(8, 2),
            ),
        ),
        "oblong": (
            (2, 7, 9),
            chain(nn.Conv2d(2, 2, (2, 3), (2, 1), (0, 2), dilation=(1, 2)), nn.MaxPool2d((1, 2), (2, 3))),
        ),
        "groups": (
            (4, 12),
            chain(
                nn.Conv1d(4, 6, 3, padding=2, dilation=2, groups=2, padding_mode="circular"),
                nn.Tanh(),
                nn.Conv1d(6, 6, 2, stride=2, groups=6),
            ),
        ),
        "volume": ((2, 3, 4, 5), chain(nn.Conv3d(2, 2, (2, 3, 2), padding=(1, 0, 1)), nn.AvgPool3d(2))),
        "more_activations": (
            (3,),
            chain(
                nn.Linear(3, 5),
                nn.ELU(),
                nn.Linear(5, 5),
                nn.LeakyReLU(),
                nn.Linear(5, 5),
                nn.LeakyReLU(0.2),
                Apply(torch.sin),
                nn.Softmax(1),
            ),
        ),
        "norms": ((4, 3), chain(nn.GroupNorm(2, 4), nn.BatchNorm1d(4, 0.1), nn.Softmax(1))),
        "transposed1d": ((2, 3), chain(nn.ConvTranspose1d(2, 3, 3, stride=2, padding=1, output_padding=1))),
        "transposed2d": (
            (4, 4, 5),
            chain(nn.ConvTranspose2d(4, 2, (3, 2), (2, 1), (1, 0), groups=2, bias=False, dilation=2)),
        ),
        "attention": ((3, 4), chain(SelfAttention(4, 2, batch_first=True))),
        "graph": ((4, 2), chain(GraphLayer())),
        "functions": ((3,), chain(nn.Linear(3, 8), nn.Tanh(), Apply(functions))),
        "array_functions": ((2, 3), chain(nn.Conv1d(2, 2, 1), Apply(array_functions))),
        "spectra": ((2, 3, 36), chain(nn.Conv2d(2, 2, 1), Apply(spectra))),
        "derivatives": ((2,), chain(nn.Linear(2, 3), Apply(derivatives))),
    }


def coupled_cases() -> dict[str, tuple[tuple[int, ...], nn.Module]]:
    """Those in which the samples are the rows of one matrix."""
    return {"norm_over_rows": ((2, 3), nn.Sequential(nn.BatchNorm1d(2, track_running_stats=False)))}


def apply(network: nn.Module, shape: tuple[int, ...], rows: Tensor) -> Tensor:
    """Maps rows to rows, as costate does."""
    if not isinstance(network, nn.RNNCellBase):
        return network(rows.reshape(-1, *shape)).flatten(1)
    x, state = rows[:, : network.input_size], rows[:, network.input_size :]
    if isinstance(network, nn.LSTMCell):
        return torch.cat(network(x, state.chunk(2, dim=1)), dim=1)
    return network(x, state)


def draw(*shape: int) -> Tensor:
    """Numbers that a float holds exactly, so that they serve both precisions."""
    return (2 * torch.rand(shape) - 1).double()


def write() -> None:
    torch.manual_seed(1)
    tensors = {}
    for name, (shape, network) in (cases() | coupled_cases()).items():
        network.double().eval()
        for key, statistic in network.named_buffers():
            if "running" in key:
                statistic.copy_(draw(*statistic.shape).abs())
                tensors[f"{name}.weights.{key}"] = statistic.float()
                tensors[f"{name}.by_weights.{key}"] = torch.zeros_like(statistic)
        for weight in network.parameters():
            weight.data = draw(*weight.shape)
        x = draw(SAMPLES, math.prod(shape)).requires_grad_()
        y = apply(network, shape, x)
        cotangent = draw(*y.shape)
        y.backward(cotangent)
        for part, value in {"input": x, "output": y, "cotangent": cotangent, "by_input": x.grad}.items():
            tensors[f"{name}.{part}"] = value
        for key, weight in network.named_parameters():
            tensors[f"{name}.weights.{key}"] = weight.float()
            tensors[f"{name}.by_weights.{key}"] = weight.grad
    whole = {key: value.detach().contiguous() for key, value in tensors.items()}
    save_file(whole, REFERENCE, metadata={"torch": str(torch.__version__)})


def check(folder: Path) -> bool:
    inputs, worst = load_file(REFERENCE), 0.0
    for name, (shape, network) in cases().items():
        network.double().eval().load_state_dict(load_file(folder / f"{name}.safetensors"), strict=True)
        ours = load_file(folder / f"{name}.output.safetensors")["output"]
        theirs = apply(network, shape, inputs[f"{name}.input"]).detach().flatten()
        error = float((ours - theirs).abs().max() / theirs.abs().max())
        print(f"{name:16} {error:.1e}")
        worst = max(worst, error if math.isfinite(error) else math.inf)
    return worst < 1e-12


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("write")
    commands.add_parser("check").add_argument("folder", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "check":
        return 0 if check(arguments.folder) else 1
    write()
    return 0


if __name__ == "__main__":
    sys.exit(main())
