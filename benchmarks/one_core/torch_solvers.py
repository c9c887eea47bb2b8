"""The peers in PyTorch, for the workloads with convolutions. They are called as those of solvers.py are."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
import torchdiffeq
from workloads import CLOSURE_CHANNELS, IMAGE_CHANNELS, Workload

torch.set_num_threads(1)


def convolve(field: Any, flat: Any, channels: tuple[int, ...]) -> Any:
    """Periodic 3 x 3 convolutions, with tanh between them."""
    for layer, (inputs, outputs) in enumerate(pairwise(channels)):
        weights, bias, flat = flat.tensor_split([9 * inputs * outputs, (9 * inputs + 1) * outputs])
        padded = torch.nn.functional.pad(field.tanh() if layer > 0 else field, (1, 1, 1, 1), "circular")
        field = torch.nn.functional.conv2d(padded, weights.reshape(outputs, inputs, 3, 3), bias)
    return field


def dopri5(workload: Workload, tolerance: float) -> Callable[[], Any]:
    start, times, parameters = (
        torch.tensor(x, dtype=torch.float32)
        for x in (workload.start, [0, *workload.times], workload.parameters)
    )
    parameters.requires_grad_()

    def rates(_: Any, y: Any) -> Any:
        return convolve(y, parameters, IMAGE_CHANNELS) - y / 2

    def gradient() -> Any:
        states = torchdiffeq.odeint(rates, start, times, rtol=tolerance, atol=tolerance / 100)
        return torch.autograd.grad(states[1:].square().sum() / 2, parameters)[0].numpy()

    return gradient


def exponential(workload: Workload, tolerance: float) -> Callable[[], Any]:
    """Cox and Matthews' second-order method, in fixed steps. It takes the diffusion exactly, by an FFT."""
    start, parameters = torch.tensor(workload.start), torch.tensor(workload.parameters, requires_grad=True)
    steps = math.ceil(0.1 / math.sqrt(tolerance))  # From one output to the next.
    step, side = workload.times[0] / steps, start.shape[-1]
    along = (2 * torch.cos(2 * math.pi * torch.arange(side, dtype=torch.float64) / side) - 2) * side**2
    z = step * (along[:, None] + along[: side // 2 + 1])
    decay = z.exp()
    first = step * torch.where(z == 0, 1, z.expm1() / z)
    second = step * torch.where(z == 0, 0.5, (z.expm1() - z) / z**2)

    def source(spectrum: Any) -> Any:
        return torch.fft.rfft2(
            convolve(torch.fft.irfft2(spectrum), parameters, CLOSURE_CHANNELS) + 50 * start
        )

    def gradient() -> Any:
        spectrum, loss = torch.fft.rfft2(start), 0
        for _ in workload.times:
            for _ in range(steps):
                before = source(spectrum)
                predicted = decay * spectrum + first * before
                spectrum = predicted + second * (source(predicted) - before)
            loss += torch.fft.irfft2(spectrum).square().sum() / 2
        return torch.autograd.grad(loss, parameters)[0].numpy()

    return gradient
