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
    }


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
    for name, (shape, network) in cases().items():
        network.double().eval()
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
