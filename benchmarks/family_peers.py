"""The families of families/main.cpp in diffrax and torchdiffeq."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from streams import Doubles, uniform

Array: TypeAlias = Any  # Of JAX or PyTorch.
Call: TypeAlias = Callable[[], tuple[float, list[Array]]]  # Gives the loss and the gradient.

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_default_matmul_precision", "highest")


@dataclass
class Workload:
    family: str
    state: int = 0
    width: int = 0
    channels: int = 0
    side: int = 0
    cells: int = 0
    decades: float = 0
    members: int = 1
    outputs: int = 1
    end: float = 1
    tol: float = 1e-4
    gradient: int = 1
    gpu: int = 1  # JAX takes the GPU if it sees one.
    steps: int = 64  # For which diffrax has room, so that it takes none again.

    @classmethod
    def parse(cls, argument: str) -> "Workload":
        family, *words = argument.split(",")
        pairs = (word.split("=") for word in words)
        numbers: dict[str, Any] = {key: int(text) if text.isdigit() else float(text) for key, text in pairs}
        return cls(family, **numbers)

    def shape(self) -> tuple[int, ...]:
        if self.family == "conv":
            return (self.channels, self.side, self.side)
        if self.family == "spectral":
            return (self.side, self.side)
        return (2,) if self.family == "oscillator" else (self.state or self.cells,)

    def starts(self) -> Doubles:
        drawn = 2 * uniform(self.members * int(np.prod(self.shape())), 7) - 1
        return (1 + drawn / 2 if self.family == "chain" else drawn).reshape(self.members, *self.shape())

    def times(self) -> Doubles:
        return np.linspace(0, self.end, self.outputs + 1)

    def parameters(self) -> list[Doubles]:
        """The rates of a chain, or each layer's weights and biases."""
        if self.family == "chain":
            return [10 ** (self.decades * uniform(self.state, 3))]
        own = {
            "cells": (1, 1),
            "spectral": (1, 1),
            "oscillator": (2, 1),
            "hamiltonian": (self.state, 1),
            "flow": (self.state - 1,) * 2,
        }
        ends = own.get(self.family, (self.shape()[0],) * 2)
        window = (3, 3) if self.family == "conv" else ()
        arrays = []
        for layer, (inputs, outputs) in enumerate(pairwise([ends[0], self.width, self.width, ends[1]])):
            terms = inputs * int(np.prod(window))
            weights = np.sqrt(3 / terms) * (2 * uniform(terms * outputs, layer + 1) - 1)
            arrays += [weights.reshape(outputs, inputs, *window), np.zeros(outputs)]
        return arrays


def through_layers(
    layer: Callable[..., Array], tanh: Callable[[Array], Array], p: list[Array], x: Array
) -> Array:
    return layer(tanh(layer(tanh(layer(x, p[0], p[1])), p[2], p[3])), p[4], p[5])


def jax_layer(x: Array, weights: Array, biases: Array) -> Array:
    if weights.ndim == 2:
        return x @ weights.T + biases
    images = jnp.pad(x.reshape(-1, *x.shape[-3:]), [(0, 0), (0, 0), (1, 1), (1, 1)], mode="wrap")
    results = jax.lax.conv(images, weights, (1, 1), "VALID") + biases[:, None, None]
    return results.reshape(*x.shape[:-3], *results.shape[1:])


def jax_rates(family: str, _: Array, y: Array, p: list[Array]) -> Array:
    """For one member, or for all."""
    network = partial(through_layers, jax_layer, jnp.tanh, p)
    if family == "cells":
        return jnp.roll(y, 1, -1) - 2 * y + jnp.roll(y, -1, -1) + network(y[..., None])[..., 0]
    if family == "spectral":
        side = y.shape[-1]
        rates = 2 * np.pi * np.hypot(np.fft.fftfreq(side)[:, None], np.fft.rfftfreq(side))
        diffusion = jnp.fft.irfft2(jnp.fft.rfft2(y) * rates.astype(y.dtype), (side, side))
        return network(y[..., None])[..., 0] - diffusion
    if family == "oscillator":
        place, speed = y[..., 0], y[..., 1]
        return jnp.stack([speed, 0.1 * network(y)[..., 0] - place - 0.1 * place**2 * speed], -1)
    if family == "hamiltonian":
        by_place, by_momentum = jnp.split(jax.grad(lambda x: network(x).sum())(y), 2, -1)
        return jnp.concatenate([by_momentum, -by_place], -1)
    if family == "flow":
        place = y[..., :-1]
        velocity, change = jax.linearize(network, place)
        axes = jnp.eye(place.shape[-1], dtype=y.dtype)
        trace = jax.vmap(lambda axis: change(jnp.broadcast_to(axis, place.shape)) @ axis)(axes).sum(0)
        return jnp.concatenate([velocity, -trace[..., None]], -1)
    if family == "chain":
        outflow = p[0] * y * (1 + jnp.roll(y, -1, -1))
        return jnp.roll(outflow, 1, -1) - outflow
    return network(y) - y / 2


def in_diffrax(workload: Workload) -> dict[str, Call]:
    dtype = jnp.float64 if workload.family == "chain" else jnp.float32
    times, starts = jnp.asarray(workload.times(), dtype), jnp.asarray(workload.starts(), dtype)
    parameters = [jnp.asarray(array, dtype) for array in workload.parameters()]
    is_stiff = workload.decades > 2

    def solve(p: list[Array], start: Array) -> Array:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(partial(jax_rates, workload.family)),
            diffrax.Kvaerno5() if is_stiff else diffrax.Tsit5(),
            t0=times[0],
            t1=times[-1],
            dt0=1e-7 if is_stiff else None,
            y0=start,
            args=p,
            saveat=diffrax.SaveAt(ts=times[1:]),
            stepsize_controller=diffrax.PIDController(rtol=workload.tol, atol=workload.tol),
            adjoint=diffrax.RecursiveCheckpointAdjoint(workload.steps),
            max_steps=8 * workload.steps,
            throw=False,
        ).ys

    def call_of(solver: Callable[..., Array]) -> Call:
        def loss(p: list[Array], y: Array) -> Array:
            return jnp.mean((solver(p, y) - 0.5) ** 2)

        jitted = jax.jit(jax.value_and_grad(loss) if workload.gradient else lambda p, y: (loss(p, y), []))
        return lambda: jax.block_until_ready(jitted(parameters, starts))

    calls = {} if is_stiff else {"diffrax": call_of(solve)}
    if is_stiff or workload.members > 1:
        calls["diffrax, own steps"] = call_of(jax.vmap(solve, (None, 0)))
    return calls


def torch_rates(p: list[Array], y: Array) -> Array:
    """Of `mlp` and `conv`."""
    import torch

    functional = torch.nn.functional

    def layer(x: Array, weights: Array, biases: Array) -> Array:
        if weights.ndim == 2:
            return functional.linear(x, weights, biases)
        return functional.conv2d(functional.pad(x, (1, 1, 1, 1), "circular"), weights, biases)

    return through_layers(layer, torch.tanh, p, y) - y / 2


def in_torchdiffeq(workload: Workload) -> dict[str, Call]:
    """It is of no use on the families with many members or steps."""
    if workload.family not in ("mlp", "conv") or not workload.gradient or not workload.gpu:
        return {}
    import torch
    import torchdiffeq

    torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark = False, True
    tensor = partial(torch.tensor, dtype=torch.float32, device="cuda")
    times, starts = tensor(workload.times()), tensor(workload.starts())
    parameters = [tensor(array, requires_grad=True) for array in workload.parameters()]

    def rates(_: Array, y: Array) -> Array:
        return torch_rates(parameters, y)

    def call() -> tuple[float, list[Array]]:
        states = torchdiffeq.odeint(rates, starts, times, rtol=workload.tol, atol=workload.tol)
        loss = (states[1:] - 0.5).square().mean()
        gradient = torch.autograd.grad(loss, parameters)
        return loss.item(), list(gradient)

    return {"torchdiffeq": call}
